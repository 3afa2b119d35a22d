import numpy as np
import pytest
import torch

from facelet.export.graph import Graph
from facelet.export.observe import ChannelStatistics, PatchMoments
from facelet.export.onnx_writer import WEIGHT_LIMITS, write_onnx
from facelet.export.ops import Conv
from facelet.export.quantized import PIXEL_PARAMS, QuantizedModel, QuantParams
from facelet.export.rounding import InputStatistics, round_conv
from facelet.export.shaping import best_mix
from facelet.runtime.engines import OnnxEngine
from facelet.runtime.metadata import INPUT
from facelet.runtime.shapes import InputShape


@pytest.mark.parametrize(
    ("channels", "kernel", "depthwise"), [(16, 1, 0), (32, 3, 0), (6, 3, 0), (5, 3, 0), (16, 3, 1), (5, 7, 1)]
)
def test_onnx_weights_do_not_saturate_on_the_brightest_input(channels, kernel, depthwise):
    """On a CPU without VNNI this fails by a wide margin with TFLite's limits."""
    torch.manual_seed(0)
    groups, side = channels if depthwise else 1, 8 - kernel
    weight = torch.rand(channels, channels // groups, kernel, kernel) ** 3
    first = Conv(
        name="first",
        inputs=[INPUT],
        shape=(channels, 7, 7),
        weight=torch.ones(channels, 3, 1, 1) / 3,
        bias=torch.zeros(channels),
    )
    second = Conv(
        name="second",
        inputs=["first"],
        shape=(channels, side, side),
        weight=weight,
        bias=torch.zeros(channels),
        groups=groups,
    )
    graph, pixels = Graph(InputShape.of(7), [first, second]), torch.full((1, 3, 7, 7), 255.0)
    grids = {
        INPUT: PIXEL_PARAMS,
        "first": PIXEL_PARAMS,
        "second": QuantParams.spanning(0, 1.2 * float(graph.run(pixels).max())),
    }
    convs = {}
    for op in graph.ops:
        rows = 255 * torch.rand(op.groups, 2000, op.weight[0].numel(), dtype=torch.float64)
        seen = PatchMoments(2000, rows.sum(1), rows.mT @ rows)
        convs[op.name] = round_conv(
            op, grids[op.inputs[0]], grids[op.name], InputStatistics.of(seen, PIXEL_PARAMS), WEIGHT_LIMITS
        )
    integers = QuantizedModel(grids, convs)
    assert convs["second"].weight.max() > 64 or (channels % 2 and not depthwise)
    expected = graph.run(pixels, lambda op, x: grids[op.name].fake_quantize(op.dequantized(integers)(x)))
    # The writer declares one value for each channel, and ONNX Runtime gives the whole map.
    output = OnnxEngine(write_onnx(graph, integers, ""), 1).invoke(pixels.numpy())
    np.testing.assert_allclose(output, expected, atol=1.01 * grids["second"].scale)


def test_the_search_for_a_mix_beats_its_closed_form_start_on_new_values():
    generator = torch.Generator().manual_seed(0)
    patterns, gradients = torch.randn(6, 24, generator=generator), torch.randn(24, 24, generator=generator)

    def values(count):
        """Noise, and now and then one of a few loud patterns."""
        loud = patterns[torch.randint(6, (count,), generator=generator)] * (
            torch.rand(count, 1, generator=generator) < 0.03
        )
        return torch.randn(count, 24, generator=generator) + 5 * loud

    def error(mix):
        mixed = new @ mix.T
        steps = mixed.abs().max() / 127 * torch.linspace(0.5, 1, 11)
        wrong = [((mixed / step).round().clamp(-127, 127) * step - mixed) @ mix.inverse().T for step in steps]
        return min((each @ gradients.T).square().mean() for each in wrong)

    seen = ChannelStatistics(
        values=[values(8000)], sensitivity=[torch.ones(8000)], gradient_moments=(gradients.T @ gradients).double()
    )
    new, (start, found) = values(8000), (best_mix([seen], torch.zeros(1, 24), steps) for steps in (1, 300))
    assert error(found) < 0.8 * error(start) and error(found) < 0.5 * error(torch.eye(24))
