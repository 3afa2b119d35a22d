import dataclasses

import pytest
import torch

from facelet.models.backbones import BackboneConfig, build_backbone
from facelet.models.inference import as_tensor, embedding_function
from facelet.models.weights import load_trained
from facelet.runtime.shapes import InputShape
from facelet.training.growing import grow
from helpers import QUICK, drawn


@pytest.mark.parametrize("activation", ["relu", "prelu"])
@torch.no_grad()
def test_growing_keeps_the_function(activation):
    torch.manual_seed(0)
    shape = InputShape.of(56)
    config = BackboneConfig("faceletnet", width=0.5, depth=0.5, activation=activation)
    small = build_backbone(config, shape)
    large = build_backbone(dataclasses.replace(config, width=1.3, depth=0.8), shape)
    pixels = as_tensor(drawn(8), shape)
    for parameter in small.parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))
    small(pixels)  # moves the norms' statistics
    grow(small, large)
    assert len(large) > len(small)
    for training in (False, True):
        torch.testing.assert_close(large.train(training)(pixels), small.train(training)(pixels), atol=1e-3, rtol=1e-3)


def test_a_grown_run_starts_as_its_parent_and_trains_every_weight(facelet, trained_run):
    larger = [*QUICK, f"grow={trained_run}", "backbone.width=0.8", "backbone.depth=0.5"]
    facelet("train", *larger, "steps=1", "optim.lr=1e-6", "out=start")
    facelet("train", *larger, "steps=6", "out=run")
    start, grown, parent = map(load_trained, ("start", "run", trained_run))
    new, old = (embedding_function(each.backbone, 56)(drawn(8)) for each in (start, parent))
    assert (new * old).sum(1).min() > 0.95
    assert all(weight.all() for weight in grown.backbone.parameters() if weight.ndim == 4)
    assert (grown.training["grown"], grown.training["init"]) == ("tiny", parent.training)


def test_a_larger_model_cannot_be_grown(facelet):
    assert "the larger model" in facelet.fails("train", *QUICK, "grow=facelet_xs")
