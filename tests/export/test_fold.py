import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from facelet.device.footprint import operators
from facelet.export.files import WEIGHT_LIMITS, WRITERS
from facelet.export.fold import fold
from facelet.export.quantize import damage, dead_channels, dequantized, quantize, simulated
from facelet.export.untrained import untrained
from facelet.models.backbones import BACKBONES, BackboneConfig
from facelet.models.inference import as_tensor
from facelet.runtime import FaceletError
from facelet.runtime.embedder import unit
from facelet.runtime.engines import ENGINES
from facelet.runtime.images import shrink
from helpers import drawn

CROPS = drawn(16)


class Own(nn.Module):
    """Written as users write: PyTorch's padding, centred pixels, functional calls and a linear layer."""

    def __init__(self, config=None, size=None, extra=None):
        super().__init__()
        self.register_buffer("mean", torch.tensor([120.0, 110, 100]).view(1, 3, 1, 1))
        self.first, self.norm, self.slope = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.PReLU(8)
        self.second, self.extra = nn.Conv2d(8, 8, (3, 5), padding="same", groups=8), extra or nn.Dropout()
        self.third, self.late = nn.Conv2d(8, 16, 7, 7), nn.BatchNorm2d(16)
        self.linear, self.pooled, self.last = nn.Linear(256, 128), nn.Linear(16, 128), nn.BatchNorm1d(128)

    def forward(self, x):
        x = self.slope(self.norm(self.first((x - self.mean) / 60)))
        x = F.relu(x + self.extra(self.second(x)))
        x = self.late(F.relu6(self.third(x)))
        return self.last(self.linear(x.view(x.size(0), -1)) + self.pooled(x.mean((2, 3))))


def disturbed(network):
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.weight.data *= torch.rand_like(module.weight) + 0.5
            module.bias.data += 0.1 * torch.randn_like(module.bias)
            module.running_var *= torch.rand_like(module.running_var) + 0.7
            module.running_mean += 0.02 * torch.randn_like(module.bias)
        elif isinstance(module, nn.PReLU):
            nn.init.uniform_(module.weight, -0.2, 0.6)
    return network.eval()


def small(name, size, activation="relu"):
    return disturbed(untrained(name, BackboneConfig(name, 0.25, 0.4, activation, 32), size)[0].backbone)


def run(kind, graph, integers):
    engine = ENGINES[f".{kind}"](WRITERS[kind](graph, integers, ""), 1)
    return np.concatenate([engine.invoke(engine.prepare(crop[None])) for crop in shrink(CROPS, graph.size)]), engine


CASES = [(name, size, "relu") for name in BACKBONES for size in (56, 112)]
CASES += [("mobilefacenet", 56, "prelu"), ("mobilenetv2", 56, "relu6"), ("own", 56, "prelu")]


@pytest.mark.parametrize(("name", "size", "activation"), CASES)
def test_all_four_files_compute_the_network(name, size, activation):
    network = disturbed(Own()) if name == "own" else small(name, size, activation)
    expected, graph = network(as_tensor(CROPS, size).contiguous()).detach().numpy(), fold(network, size)
    quantized = quantize(graph, CROPS, WEIGHT_LIMITS)
    np.testing.assert_allclose(
        quantized.graph.run(as_tensor(CROPS, size)), expected, atol=2e-3 * np.abs(expected).max()
    )
    for kind, integers in quantized.formats.items():
        np.testing.assert_allclose(run(kind, graph, None)[0], expected, atol=1e-3 * np.abs(expected).max())
        outputs, engine = run(kind, graph, integers)
        # Random deep networks amplify rounding. So the bound is on the error, as a multiple of what rounding explains.
        rounding = np.linalg.norm(simulated(quantized.graph, integers, CROPS).numpy() - expected)
        assert np.linalg.norm(outputs - expected) < 1.25 * rounding < 0.5 * np.linalg.norm(expected)
        left = engine.delegation()["left"]
        assert [op.upper() for op in left if op != "Conv"] == ["PRELU"] * (activation == "prelu")
    if activation != "prelu":
        content = WRITERS["tflite"](graph, quantized.formats["tflite"], "")
        assert set(operators(content)) <= {"CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "RESHAPE"}


@pytest.mark.parametrize(
    ("layer", "said"),
    [
        (nn.GELU(), "GELU at extra"),
        (nn.MaxPool2d(3, 1, 1), "MaxPool2d at extra"),
        (nn.Conv2d(8, 8, 1, groups=2), "Conv2d at extra"),
    ],
)
def test_an_unsupported_op_is_named(layer, said):
    with pytest.raises(FaceletError, match=f"{said} cannot be exported"):
        fold(Own(extra=layer), 56)


def test_dead_channels_get_valid_scales_and_biases():
    graph = fold(small("faceletnet", 56), 56)
    op = graph.convs[3]
    op.weight[0], op.weight[1], op.bias[:2] = 0, 1e-20, 0.5
    assert dead_channels(graph) == 2
    quantized = quantize(graph, CROPS, WEIGHT_LIMITS)
    for kind, integers in quantized.formats.items():
        rebased = quantized.graph.convs[3]
        torch.testing.assert_close(dequantized(rebased, integers).bias[:2], rebased.bias[:2], rtol=1e-3, atol=0)
        assert (unit(run(kind, graph, integers)[0]) * unit(run(kind, graph, None)[0])).sum(1).mean() > 0.97


def test_a_planted_outlier_layer_ranks_first():
    graph = fold(small("faceletnet", 56), 56)
    last = graph.ops[-1]
    before = graph.ops[-2]
    # A large offset that the next layer takes away again, on a tensor that an activation keeps from being centred.
    before.activation, before.bias = "relu", before.bias + 300
    last.bias = last.bias - 300 * last.weight.sum((1, 2, 3))
    quantized = quantize(graph, CROPS, WEIGHT_LIMITS)
    assert damage(quantized.graph, quantized.formats["tflite"], CROPS)[0][0] == before.name
