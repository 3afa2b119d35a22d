import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from facelet.models.heads import HEADS, HeadConfig

ONE = torch.tensor(1.0)
LABELS = torch.tensor([0, 0, 1, 1, 1, 2, 3, 3])


def build(name, classes=5, **settings):
    torch.manual_seed(0)
    return HEADS[name](HeadConfig(name, **settings), 6, classes), torch.randn(8, 6) * 3


@pytest.mark.parametrize("name", ["arcface", "cosface", "adaface", "softmax"])
@pytest.mark.parametrize("ramp", [0.0, 0.5, 1.0])
def test_classifiers_match_a_naive_loop(name, ramp):
    head, x = build(name, margin=0.4, scale=20)
    x[0] = -50 * head.centres[0].detach()  # an angle of pi
    margin, lengths, total, right = 0.4 * ramp, x.norm(dim=1), 0, 0
    for row, label in zip(x, LABELS.tolist(), strict=True):
        scores = [
            float(row @ c if name == "softmax" else F.cosine_similarity(row, c, dim=0)) for c in head.centres.detach()
        ]
        right += max(range(5), key=scores.__getitem__) == label
        angle = math.acos(max(-1, min(1, scores[label])))
        if name == "arcface":
            scores[label] = (
                math.cos(angle + margin) if angle + margin < math.pi else scores[label] - 1 + math.cos(margin)
            )
        elif name == "cosface":
            scores[label] -= margin
        elif name == "adaface":
            quality = float(((row.norm() - lengths.mean()) / (lengths.std(correction=0) + 1e-3) * 0.333).clamp(-1, 1))
            scores[label] = math.cos(min(math.pi, max(0, angle - margin * quality))) - margin * (1 + quality)
        logits = scores if name == "softmax" else [20 * score for score in scores]
        total += math.log(sum(map(math.exp, logits))) - logits[label]
    loss = head(x, LABELS, torch.tensor(ramp))
    assert loss.value.item() == pytest.approx(total / 8, rel=1e-3)
    assert loss.stats["accuracy"] == right / 8  # without the margin


@pytest.mark.parametrize("mining", ["semihard", "hard"])
def test_triplets_match_a_naive_loop(mining):
    head, x = build("triplet", mining=mining, margin=0.3)
    distance, losses = torch.cdist(F.normalize(x), F.normalize(x)).square().tolist(), []
    for anchor in range(8):
        positives = [distance[anchor][i] for i in range(8) if i != anchor and LABELS[i] == LABELS[anchor]]
        negatives = [distance[anchor][i] for i in range(8) if LABELS[i] != LABELS[anchor]]
        for positive in sorted(positives)[-1:] if mining == "hard" else positives:
            beyond = [each for each in negatives if each > positive or mining == "hard"]
            losses.append(max(0, positive - min(beyond, default=max(negatives)) + 0.3))
    loss = head(x, LABELS, ONE)
    assert loss.value.item() == pytest.approx(sum(losses) / len(losses), abs=1e-5)
    assert loss.stats["active"].item() == pytest.approx(sum(each > 0 for each in losses) / len(losses))


@pytest.mark.parametrize(("mining", "labels"), list(itertools.product(["semihard", "hard"], [range(8), [0] * 8])))
def test_no_valid_triplet_gives_zero_with_a_gradient(mining, labels):
    head, x = build("triplet", mining=mining)
    loss = head(x.requires_grad_(), torch.tensor(labels), ONE).value
    loss.backward()  # so every rank still takes part in the gradient exchange
    assert loss == 0 and not x.grad.any()


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_loss_and_gradients_are_finite_at_the_extremes(name, dtype):
    head, _ = build(name, scale=64)
    if name != "triplet":
        head.centres.data = torch.eye(5, 6)
    x = (torch.eye(6)[[0, 0, 1, 0]] * torch.tensor([[1], [-1], [1], [0]])).to(dtype).requires_grad_()
    loss = head(x, torch.tensor([0, 0, 0, 1]), ONE).value
    loss.backward()
    assert all(tensor.isfinite().all() for tensor in (loss, x.grad, *(p.grad for p in head.parameters())))


@pytest.mark.parametrize("name", HEADS)
def test_a_head_sees_only_the_labelled_rows(name):
    (head, x), (twin, _) = build(name), build(name)
    padded = torch.cat([9 * torch.randn(3, 6), x]).requires_grad_()
    loss, alone = head(padded, torch.cat([torch.full((3,), -1), LABELS]), ONE), twin(x, LABELS, ONE)
    loss.value.backward()
    torch.testing.assert_close(tuple(loss), tuple(alone))
    assert not padded.grad[:3].any()
    assert head(x, torch.full((8,), -1), ONE).value == 0


def test_class_sampling_scores_the_batchs_people_and_some_others():
    head, x = build("cosface", classes=200, sample=0.1, scale=1)
    labels = LABELS * 50 + 7
    loss = head(x, labels, ONE).value
    loss.backward()
    chosen = head.centres.grad.any(1).nonzero()[:, 0]
    assert len(chosen) == 20 and set(labels.tolist()) <= set(chosen.tolist())
    whole, _ = build("cosface", classes=20, scale=1)
    whole.centres.data = head.centres.data[chosen]
    assert loss.item() == pytest.approx(whole(x, torch.searchsorted(chosen, labels), ONE).value.item())
