import json
import warnings

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from facelet.evaluation.models import open_model
from facelet.export.fold import fold
from facelet.export.trace import trace
from facelet.models.backbones import BackboneConfig, build_backbone
from facelet.models.imagenet import load_imagenet
from facelet.models.tensor_files import read_safetensors
from facelet.models.third_party import load_timm
from facelet.models.weights import load_trained
from facelet.runtime import FaceletError, Preprocessing
from helpers import drawn


@pytest.mark.parametrize(("size", "macs"), [(112, 221), (56, 56)])
def test_mobilefacenet_has_its_papers_size(size, macs):
    graph = fold(trace(build_backbone(BackboneConfig(), size), size))
    assert round(graph.macs / 1e6) == macs
    assert size == 56 or round(sum(op.weight.numel() + op.bias.numel() for op in graph.convs) / 1e6, 2) == 0.99


def test_imagenet_weights_land_where_timm_has_them(tmp_path):
    theirs = timm.create_model("mobilenetv2_100").eval()
    for norm in (module for module in theirs.modules() if isinstance(module, nn.BatchNorm2d)):
        nn.init.uniform_(norm.running_var, 0.5, 2)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "timm.safetensors")
    ours = build_backbone(BackboneConfig("mobilenetv2", stages=5, activation="relu6"), 112).eval()
    load_imagenet(ours, str(tmp_path / "timm.safetensors"))
    x = torch.randn(1, 64, 7, 7)
    torch.testing.assert_close(ours[-4:-1](x), theirs.blocks[4](x))
    with pytest.raises(FaceletError, match="does not fit"):
        load_imagenet(build_backbone(BackboneConfig("mobilenetv2", width=0.5), 112), str(tmp_path / "timm.safetensors"))


def test_a_run_its_checkpoint_and_its_half_copy_are_one_model(trained_run, tmp_path):
    load_trained(trained_run).save(tmp_path / "weights.safetensors", half=True)
    assert len({load_trained(path).fingerprint for path in (trained_run, trained_run / "last.ckpt", tmp_path)}) == 1


def test_a_file_cannot_make_us_import_or_run_code(trained_run, tmp_path):
    state, metadata = read_safetensors(trained_run / "weights.safetensors")
    description = json.loads(metadata["facelet"])
    description["backbone"]["name"] = "os:system"
    safetensors.torch.save_file(state, tmp_path / "weights.safetensors", {"facelet": json.dumps(description)})
    with pytest.raises(FaceletError, match="if you trust that"):
        load_trained(tmp_path)
    torch.save({"models": nn.ReLU()}, tmp_path / "code.ckpt")
    with pytest.raises(FaceletError, match="more than tensors"):
        load_trained(tmp_path / "code.ckpt")


def test_edgeface_loads_in_the_forms_its_makers_release(tmp_path, monkeypatch):
    """Files of the same structure, made here from random weights."""
    wrapped = nn.ModuleDict({"model": timm.create_model("edgenext_xx_small", num_classes=512)}).eval()
    crops = drawn(2)
    pixels = torch.from_numpy(crops).permute(0, 3, 1, 2).float()
    expected = wrapped.model((pixels - 127.5) / 127.5).detach()
    low_rank = wrapped.state_dict()
    low_rank["model.head.fc.linear2.weight"] = low_rank.pop("model.head.fc.weight") / 2
    low_rank["model.head.fc.linear1.weight"] = 2 * torch.eye(168)
    low_rank["model.head.fc.linear2.bias"] = low_rank.pop("model.head.fc.bias")
    torch.save(low_rank, tmp_path / "gamma.pt")
    torch.testing.assert_close(
        load_timm("edgenext_xx_small", tmp_path / "gamma.pt", Preprocessing((127.5,), (127.5,)))(pixels), expected
    )
    with warnings.catch_warnings(action="ignore"):
        torch.save(
            torch.ao.quantization.quantize_dynamic(wrapped, {nn.Linear}).state_dict(), tmp_path / "edgeface_xxs_q.pt"
        )
    monkeypatch.setenv("FACELET_MODELS", str(tmp_path))
    (model,) = open_model("edgeface_xxs")
    assert np.abs(model.raw(crops) - expected.numpy()).max() < 0.03 * expected.abs().max()
