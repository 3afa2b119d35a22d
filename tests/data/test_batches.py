import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from facelet.data.augment import Augment, AugmentConfig
from facelet.data.filters import distance_filters
from facelet.data.poses import turned_weights
from facelet.data.samplers import PKSampler, Shuffled
from facelet.evaluation.camera import at_pixels
from facelet.runtime.images import shrink
from facelet.training.teacher import at_size
from helpers import drawn

LABELS = np.repeat(np.arange(30), np.arange(30) % 6 + 1)
CROPS = torch.from_numpy(drawn(20))
PIXELS = CROPS.permute(0, 3, 1, 2).float()
NOTHING = AugmentConfig(0, 0, 0, 0, 0, 0, 0)


def test_ranks_share_each_epoch_without_repeats():
    ranks = [Shuffled(LABELS[:96], 8, 0, rank, 2) for rank in range(2)]
    epochs = np.concatenate([sampler(step) for step in range(12) for sampler in ranks]).reshape(2, 96)
    assert (np.sort(epochs) == np.arange(96)).all() and (epochs[0] != epochs[1]).any()
    np.testing.assert_array_equal(Shuffled(LABELS[:96], 8, 0, 1, 2)(7), ranks[1](7))


def test_weights_fill_their_share_of_a_batch():
    batch = Shuffled(LABELS, 40, 0, favoured=np.arange(len(LABELS)) == 5, favoured_share=0.25)(3)
    assert len(batch) == 40 and (batch == 5).sum() in (10, 11)
    assert (batch[-10:] == 5).all()  # the rows that are blended


def test_an_epoch_stays_whole_when_the_number_of_ranks_changes():
    alone = Shuffled(LABELS[:96], 8, 0)
    ranks = [Shuffled(LABELS[:96], 8, 0, rank, 3) for rank in range(3)]
    for sampler in ranks:
        sampler.resume(step=3, batches=3)
    seen = [alone(step) for step in range(3)] + [sampler(step) for step in range(3, 6) for sampler in ranks]
    assert sorted(np.concatenate(seen)) == list(range(96))


@given(st.lists(st.floats(0.1, 20), min_size=2, max_size=40), st.integers(-3, 3))
def test_each_image_comes_as_often_in_an_epoch_as_its_weight_says(weights, epoch):
    count, weights = len(weights), np.array(weights)
    drawn = np.bincount(Shuffled(np.zeros(count, int), count, 0, weights=weights)(epoch), minlength=count)
    assert np.abs(drawn - count * weights / weights.sum()).max() < 1 + 1e-6


def test_turned_heads_are_favoured_and_wild_estimates_no_more_than_profiles():
    weights = turned_weights(np.array([0, 10, -20, 40, 60, -85], np.float32))
    np.testing.assert_allclose(weights / weights.max(), [0, 1 / 256, 1 / 16, 1, 1, 1])


@pytest.mark.parametrize(("weight", "filled"), [(1, 8), (3, 12)])
def test_unlabelled_images_fill_their_share_of_a_triplet_batch(weight, filled):
    labels = np.r_[LABELS, np.full(len(LABELS), -1)]
    batch = labels[PKSampler(labels, 16, 0, weights=np.where(labels < 0, weight, 1.0), k=2)(0)]
    people = batch[:-filled].reshape(-1, 2)
    assert (batch[-filled:] == -1).all() and (people >= 0).all() and (people[:, 0] == people[:, 1]).all()


def test_triplet_batches_are_p_by_k_and_differ_by_rank_and_step():
    batches = [
        LABELS[PKSampler(LABELS, 12, 0, rank, 2, k=3)(step)].reshape(4, 3) for step in range(2) for rank in range(2)
    ]
    people = [frozenset(batch[:, 0]) for batch in batches]
    assert all((batch == batch[:, :1]).all() for batch in batches) and set(map(len, people)) == {4}
    assert not people[0] & people[1] and len(set(people)) == 4
    assert all(np.bincount(LABELS)[person] > 1 for each in people for person in each)


def augmented(yaw=None, **shares):
    torch.manual_seed(0)
    return Augment(dataclasses.replace(NOTHING, **shares), 112)(CROPS, torch.zeros(20) if yaw is None else yaw)


def changed(a, b):
    return (a - b).abs().flatten(1).amax(1) > 0.51


def test_with_no_augmentation_training_sees_what_the_runtime_does():
    assert (at_size(augmented().degraded, 56).permute(0, 2, 3, 1).numpy() == shrink(CROPS.numpy(), 56)).all()


@pytest.mark.parametrize("effect", ["light", "dark", "blur", "distance", "occlusion"])
def test_the_teacher_is_spared_degradation(effect):
    views = augmented(**{effect: 0.25})
    assert torch.equal(views.clean, PIXELS) and changed(views.degraded, PIXELS).sum() == 5
    assert views.degraded.min() >= 0 and views.degraded.max() <= 255


@pytest.mark.parametrize("effect", ["jitter", "reshape", "mix"])
def test_the_teacher_shares_geometry_and_mixing(effect):
    views = augmented(**{effect: 0.25})
    assert not changed(views.clean, views.degraded).any() and changed(views.clean, PIXELS).sum() == 5
    assert effect == "jitter" or not changed(views.clean, PIXELS)[:15].any()  # those rows keep their labels


def test_flips_are_reported():
    views = augmented(flip=0.5)
    assert 0 < views.flipped.sum() < 20
    assert torch.equal(views.clean, PIXELS.flip(3).where(views.flipped[:, None, None, None], PIXELS))


def test_a_face_is_mixed_with_one_at_its_own_angle():
    mixed = augmented(torch.arange(20.0) % 10 * 20, mix=0.5).clean[10:]
    assert (
        (mixed >= PIXELS[:10].minimum(PIXELS[10:]) - 0.01) & (mixed <= PIXELS[:10].maximum(PIXELS[10:]) + 0.01)
    ).all()


def test_the_distance_filter_is_opencvs_shrink_and_enlarge():
    rows, columns = distance_filters(112, 16)[0]
    assert np.abs((rows @ PIXELS @ columns.T).permute(0, 2, 3, 1).numpy() - at_pixels(CROPS.numpy(), 16)).max() < 1.6
