import pytest
import torch
from export_helpers import CROPS, assert_all_files_compute, run
from torch import nn
from torch.nn import functional as F

from facelet.export.files import WEIGHT_LIMITS
from facelet.export.fold import fold
from facelet.export.quantize import damage, dead_channels, quantize
from facelet.export.trace import UnsupportedOps, trace
from facelet.export.untrained import untrained
from facelet.models.backbones import BackboneConfig
from facelet.runtime.embedder import unit
from facelet.runtime.shapes import InputShape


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


CASES = [(name, size, "relu") for name in ("faceletnet", "mobilefacenet", "mobilenetv2") for size in (56, 112)]
CASES += [("mobilefacenet", 56, "prelu"), ("mobilenetv2", 56, "relu6"), ("own", 56, "prelu")]
CASES += [("faceletnet", InputShape(112, 96, 1), "relu"), ("mobilefacenet", InputShape(45, 35), "relu")]


@pytest.mark.parametrize(("name", "size", "activation"), CASES)
def test_all_four_files_compute_the_network(name, size, activation):
    network = disturbed(Own()) if name == "own" else small(name, size, activation)
    ops = assert_all_files_compute(network, size)
    assert name == "own" or set(ops) <= {"CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "RESHAPE"}


def test_all_unsupported_ops_are_named_at_once():
    extra = nn.Sequential(
        nn.GELU(), nn.GroupNorm(2, 8), nn.GELU(), nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect")
    )
    with pytest.raises(UnsupportedOps) as refusal:
        trace(Own(extra=extra), 56)
    listed = "gelu at extra.0 and 1 more; native_group_norm at extra.1; reflection_pad2d at extra.3"
    assert str(refusal.value).endswith(listed)


def test_dead_channels_get_valid_scales_and_biases():
    graph = fold(trace(small("faceletnet", 56), 56))
    op = graph.convs[3]
    op.weight[0], op.weight[1], op.bias[:2] = 0, 1e-20, 0.5
    assert dead_channels(graph) == 2
    quantized = quantize(graph, CROPS, WEIGHT_LIMITS)
    for kind, integers in quantized.formats.items():
        rebased = quantized.graph.convs[3]
        torch.testing.assert_close(rebased.dequantized(integers).bias[:2], rebased.bias[:2], rtol=1e-3, atol=0)
        assert (unit(run(kind, graph, integers)[0]) * unit(run(kind, graph, None)[0])).sum(1).mean() > 0.97


def test_a_planted_outlier_layer_ranks_first():
    graph = fold(trace(small("faceletnet", 56), 56))
    last = graph.ops[-1]
    before = graph.ops[-2]
    # A large offset that the next layer takes away again, on a tensor that an activation keeps from being centred.
    before.activation, before.bias = "relu", before.bias + 300
    last.bias = last.bias - 300 * last.weight.sum((1, 2, 3))
    quantized = quantize(graph, CROPS, WEIGHT_LIMITS)
    assert damage(quantized.graph, quantized.formats["tflite"], CROPS)[0][0] == before.name
