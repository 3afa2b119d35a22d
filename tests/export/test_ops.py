"""Each op between two convolutions, against PyTorch, in both engines and both precisions."""

import pytest
import torch
from export_helpers import CROPS, assert_all_files_compute
from torch import nn
from torch.nn import functional as F

from facelet.api import export, train
from facelet.export.ops import Op
from facelet.export.trace import UnsupportedOps, trace
from facelet.export.untrained import untrained
from facelet.models.backbones import BackboneConfig
from facelet.models.inference import as_tensor
from helpers import real

SIZE = 32


class Around(nn.Module):
    def __init__(self, middle, ending=lambda y: y):
        super().__init__()
        self.first, self.middle, self.ending = nn.Conv2d(3, 8, 4, 2, 1), middle, ending
        self.second, self.third = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1)
        self.last = nn.LazyLinear(16)
        self.register_buffer("loudness", torch.logspace(0, 0.7, 8).reshape(8, 1, 1))
        self(as_tensor(CROPS, SIZE))

    def forward(self, pixels):
        x = self.first(pixels / 64 - 2) * self.loudness
        y = self.middle(x) if isinstance(self.middle, nn.Module) else self.middle(x, self)
        return self.ending(self.last(y.flatten(1)))


SLOPES = torch.tensor([-1.5, -0.3, 0, 0.25, 0.9, 1, 1.4, 2.4])
MIDDLES = {
    "functional norm": lambda x, _: F.batch_norm(x, SLOPES, 1 + SLOPES**2, 2 + SLOPES, -SLOPES).relu(),
    "prelu": lambda x, m: m.second(F.prelu(x, SLOPES)),
    "prelu read twice": lambda x, m: (y := F.prelu(x, SLOPES)) + m.second(y),
    "leaky": lambda x, _: F.leaky_relu(x, 0.1, inplace=True),
    "sigmoid": lambda x, _: x.sigmoid(),
    "silu": lambda x, _: F.silu(x),
    "hard-swish": lambda x, _: F.hardswish(x),
    "hard-sigmoid": lambda x, _: F.hardsigmoid(x),
    "hard-tanh": lambda x, _: F.hardtanh(x),
    "squeeze-excite": lambda x, m: x * m.third(x.mean((2, 3), keepdim=True)).sigmoid(),
    "gate first, expanded": lambda x, m: F.hardsigmoid(m.third(F.adaptive_avg_pool2d(x, 1))).expand_as(x) * x,
    "product": lambda x, m: x * m.second(x),
    "difference": lambda x, m: 1 - (x - m.second(x)),
    "dead branch": lambda x, m: (x + 0 * m.third(m.second(x).relu())).relu(),
    "max pool": lambda x, _: F.max_pool2d(x.relu(), 3, 2, 1),
    "max pool of signed values": lambda x, _: F.max_pool2d(x - 3, 3, 2, 1),
    "max pool rounding up": lambda x, _: F.max_pool2d(x, 3, 2, ceil_mode=True),
    "average pool": lambda x, _: F.avg_pool2d(x, 3, 2, 1),
    "adaptive pool": lambda x, _: F.adaptive_avg_pool2d(x, (4, 2)),
    "concatenation": lambda x, m: torch.cat([x.relu(), m.second(x).relu()], 1),
    "many parts": lambda x, m: torch.cat([x, m.second(x), x.sigmoid(), -x, 2 * x], 1),
    "slices": lambda x, _: torch.cat([x[:, 5:].relu(), x.chunk(4, 1)[1].relu()], 1),
    "shuffle": lambda x, m: m.second(x.relu().unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2)),
    "channels last": lambda x, _: (x.permute(0, 2, 3, 1) * SLOPES + 1).relu(),
    "padding": lambda x, m: m.second(F.pad(x, (2, 0, 1, 3))),
    "grouped": lambda: nn.Conv2d(8, 12, 3, groups=2),
    "depth multiplier": lambda: nn.Conv2d(8, 16, 3, 2, 1, groups=8),
    "dilated": lambda: nn.Sequential(nn.Conv2d(8, 8, 3, 1, 2, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1, (2, 3), 8)),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_an_op(name):
    torch.manual_seed(0)
    middle = MIDDLES[name]
    network = Around(middle if middle.__code__.co_argcount else middle()).eval()
    ops = assert_all_files_compute(network, SIZE, most_error=0.1)
    assert not {"PRELU", "HARD_SWISH", "LEAKY_RELU", "AVERAGE_POOL_2D", "RELU"} & set(ops)


@pytest.mark.parametrize(
    "norm", [F.normalize, lambda y: y / y.norm(dim=1, keepdim=True), lambda y: y * (y * y).sum(1, keepdim=True).rsqrt()]
)
def test_a_final_l2_norm_is_dropped(norm):
    torch.manual_seed(0)
    assert_all_files_compute(Around(nn.ReLU(), norm).eval(), SIZE, most_error=0.1, normalised=True)


@pytest.mark.parametrize(
    ("middle", "said"),
    [
        (lambda x, _: F.normalize(x), "linalg_vector_norm"),
        (lambda x, m: m.second(x.flip(3)), "mirrored map"),
        (lambda x, m: m.second(x.transpose(2, 3)), "transposed"),
        (lambda x, _: x * x.mean(1, keepdim=True), "other axes than height and width"),
        (lambda x, _: x - x.mean(0), "other axes"),
        (lambda x, _: x + torch.arange(16.0), "differs from place to place"),
        (lambda x, _: x if x.sum() > 0 else -x, "branches on the picture"),
    ],
)
def test_what_only_looks_like_an_op_is_refused(middle, said):
    with pytest.raises(UnsupportedOps, match=said):
        trace(Around(middle), SIZE)


def test_an_op_cannot_leave_out_what_it_computes():
    with pytest.raises(TypeError, match="abstract"):
        type("New", (Op,), {})(name="new", inputs=[], shape=(1, 1, 1))


TIMM = "mobilenetv2_100 mobilenetv3_small_100 mobilenetv4_conv_small efficientnet_lite0 efficientnet_b0 ghostnet_100"
LIBRARIES = [("timm", name) for name in (*TIMM.split(), "mobileone_s0", "resnet18")]
LIBRARIES += [("torchvision", "mobilenet_v2"), ("torchvision", "mobilenet_v3_small")]


@pytest.mark.parametrize(("library", "name"), LIBRARIES)
def test_a_library_backbone_goes_through_both_writers(library, name):
    """With random weights, a norm's offset keeps most values clear of the bends, where rounding would be amplified."""
    network = untrained(name, BackboneConfig(library, model=name), SIZE)[0].backbone
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.weight.data *= 0.5
            norm.bias.data += 1
    with torch.no_grad():
        network.train()(as_tensor(CROPS, SIZE))
    ops = assert_all_files_compute(network.eval(), SIZE)
    assert name != "mobileone_s0" or "ADD" not in ops  # its branches are folded


@pytest.mark.parametrize(
    ("library", "name", "steps"),
    [("timm", "ghostnet_100", 200), ("torchvision", "mobilenet_v3_small", 300), ("timm", "mobilenetv3_small_100", 400)],
)
@pytest.mark.long
def test_a_library_backbone_trained_on_real_faces_passes_the_default_gate(library, name, steps):
    """All three have squeeze-and-excitation."""
    backbone = {"name": library, "model": name, "stem_stride": 2}
    data = {"path": real("FACELET_DATA", "celeba/dev.zip")}
    recipe = {"head": "none", "teacher": {"path": "facelet_xs"}, "augment": "flip", "batch": 64, "steps": steps}
    run = train(backbone=backbone, size=32, data=data, trainer={"checks": 1}, **recipe)
    assert export(run, crops=256).files["int8.tflite"].cosine >= 0.99
