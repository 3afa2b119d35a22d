import numpy as np
import pytest
import torch

from facelet.export.graph import INPUT, Graph, Op
from facelet.export.integers import PIXEL_GRID, Grid, Integers
from facelet.export.observe import Channels, Patches
from facelet.export.onnx_writer import WEIGHT_LIMITS, write_onnx
from facelet.export.quantize import dequantized
from facelet.export.rounding import round_conv
from facelet.export.shaping import best_mix
from facelet.runtime.engines import OnnxEngine


@pytest.mark.parametrize(
    ("channels", "kernel", "depthwise"), [(16, 1, 0), (32, 3, 0), (6, 3, 0), (5, 3, 0), (16, 3, 1), (5, 7, 1)]
)
def test_onnx_weights_do_not_saturate_on_the_brightest_input(channels, kernel, depthwise):
    """On a CPU without VNNI this fails by a wide margin with TFLite's limits."""
    torch.manual_seed(0)
    groups, side = channels if depthwise else 1, 8 - kernel
    weight = torch.rand(channels, channels // groups, kernel, kernel) ** 3
    first = Op("conv", "first", [INPUT], (channels, 7, 7), torch.ones(channels, 3, 1, 1) / 3, torch.zeros(channels))
    second = Op("conv", "second", ["first"], (channels, side, side), weight, torch.zeros(channels), groups=groups)
    graph, pixels = Graph(7, [first, second]), torch.full((1, 3, 7, 7), 255.0)
    grids = {INPUT: PIXEL_GRID, "first": PIXEL_GRID, "second": Grid.spanning(0, 1.2 * float(graph.run(pixels).max()))}
    convs = {}
    for op in graph.ops:
        rows = 255 * torch.rand(op.groups, 2000, op.weight[0].numel(), dtype=torch.float64)
        seen = Patches(2000, rows.sum(1), rows.mT @ rows)
        convs[op.name] = round_conv(op, grids[op.inputs[0]], grids[op.name], seen, WEIGHT_LIMITS)
    integers = Integers(grids, convs)
    assert convs["second"].weight.max() > 64 or (channels % 2 and not depthwise)
    expected = graph.run(pixels, lambda op, x: grids[op.name].snap(dequantized(op, integers)(x)))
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

    seen = Channels(values=[values(8000)], stakes=[torch.ones(8000)], sensitivity=(gradients.T @ gradients).double())
    new, (start, found) = values(8000), (best_mix([seen], torch.zeros(1, 24), steps) for steps in (1, 300))
    assert error(found) < 0.8 * error(start) and error(found) < 0.5 * error(torch.eye(24))
