import dataclasses

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from facelet.data.synthetic import draw_face
from facelet.models.backbones import build_backbone
from facelet.models.inference import as_tensor, embedding_function
from facelet.models.weights import load_trained
from facelet.training.pruning import prune
from helpers import QUICK, ROOT, drawn

LARGE = ROOT / "zoo/facelet_xs"
UNSEEN = np.stack([draw_face(person, 0) for person in range(860, 900)])


def pair_agreement(first, second):
    """The correlation of two models' cosines, which no rotation of either space changes."""
    rows, columns = torch.triu_indices(len(first), len(first), 1)
    cosines = [(F.normalize(each) @ F.normalize(each).T)[rows, columns] for each in (first, second)]
    return float(torch.stack(cosines).corrcoef()[0, 1])


@torch.no_grad()
def test_pruning_nothing_keeps_the_function():
    large = load_trained(LARGE)
    same = build_backbone(large.config, large.shape)
    fitted, unseen = as_tensor(drawn(640), large.shape).split(600)
    prune(large.backbone, same, fitted)
    assert pair_agreement(same(unseen), large.backbone(unseen)) > 0.98


@torch.no_grad()
def test_pruning_keeps_each_channels_prelu_slope():
    torch.manual_seed(0)
    trained = load_trained(LARGE)
    config = dataclasses.replace(trained.config, activation="prelu")
    large, same = (build_backbone(config, trained.shape).eval() for _ in range(2))
    large.load_state_dict(trained.backbone.state_dict(), strict=False)
    for layer in large.modules():
        if isinstance(layer, nn.PReLU):
            layer.weight.uniform_(-0.1, 0.1)
    fitted, unseen = as_tensor(drawn(640), trained.shape).split(600)
    prune(large, same, fitted)
    assert pair_agreement(same(unseen), large(unseen)) > 0.98


def test_a_pruned_start_is_nearer_its_parent_than_a_random_one(facelet):
    small = [
        *QUICK,
        "data.synthetic=50",
        "backbone.width=0.5",
        "backbone.depth=0.9",
        "backbone.embedding=96",
        "steps=1",
    ]
    facelet("train", *small, f"prune={LARGE}", "optim.lr=1e-6", "out=pruned")
    facelet("train", *small, "optim.lr=1e-6", "out=random")
    large, pruned, random = (
        torch.from_numpy(embedding_function(load_trained(run).backbone, 56)(UNSEEN))
        for run in (LARGE, "pruned", "random")
    )
    assert pair_agreement(pruned, large) > max(0.6, 2 * pair_agreement(random, large))
    record = load_trained("pruned").training
    assert (record["pruned"], record["init"]) == ("facelet_xs", load_trained(LARGE).training)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("backbone.width=1", "as wide as the smaller"),
        ("backbone.depth=3", "as many blocks"),
        ("size=112", "give that size"),
        ("backbone=mobilefacenet", "one FaceletNet to another"),
        (f"init={LARGE}", "only one of init and prune"),
    ],
)
def test_what_cannot_be_pruned_is_refused(facelet, change, said):
    assert said in facelet.fails("train", *QUICK, f"prune={LARGE}", change)
