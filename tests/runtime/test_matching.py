"""The decision, with a crowding that can be worked out by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facelet.evaluation.metrics import all_pairs
from facelet.runtime import Embedder, FaceletError, Matcher
from facelet.runtime.crowding import Crowding, CrowdingNet
from facelet.runtime.embedder import unit
from facelet.runtime.matching import TOO_CROWDED, Lineup
from facelet.runtime.metadata import Metadata
from facelet.runtime.thresholds import Threshold
from helpers import drawn

SIZE = 128
AXES = np.eye(SIZE, dtype=np.float32)
# Random unit vectors have cosines of deviation 1 / sqrt(SIZE).
TABLE = tuple(Threshold(10.0**-decade, z / SIZE**0.5, None, 0) for decade, z in ((2, 2.33), (3, 3.09), (4, 3.72)))
# Crowding is the square of the first value. The second says "masked".
NET = CrowdingNet.from_floats(AXES[:, :2], np.zeros(2), np.array([[1, 0, 0], [0, 200, 0]]), np.array([0, -20, -20]))
MATCHER = Matcher(crowding=Crowding(NET, 0.1, 1.0, TABLE))


def strangers(count, seed=0, shared=0.0):
    """`shared` is how much of each lies along one axis that the crowding knows nothing of."""
    own = unit(np.random.default_rng(seed).normal(size=(count, SIZE)))
    return unit((1 - shared) ** 0.5 * own + shared**0.5 * AXES[-1])


@given(st.integers(0, 10**6))
def test_the_stored_network_is_the_float_one(seed):
    random = np.random.default_rng(seed)
    hidden, bias, output, last = (random.normal(size=shape) for shape in ((SIZE, 9), 9, (9, 3), 3))
    embeddings = strangers(5, seed)
    exact = np.maximum(embeddings @ hidden + bias, 0) ** 2 @ output + last
    np.testing.assert_allclose(CrowdingNet.from_floats(hidden, bias, output, last)(embeddings), exact, atol=0.3)


def test_a_pair_needs_the_threshold_and_both_margins():
    crowded, other = (0.5 * AXES[0] + 0.75**0.5 * AXES[axis] for axis in (5, 6))
    assert MATCHER.compare(crowded, other).threshold == pytest.approx(TABLE[1].cosine + 2 * (0.25 - 0.1))
    assert MATCHER.compare(crowded, AXES[5], 1e-4) == (
        True,
        pytest.approx(0.75**0.5),
        pytest.approx(TABLE[2].cosine + 0.15),
        None,
    )


def test_no_pair_needs_less_than_the_plain_threshold():
    own = Embedder().metadata
    needed = [Embedder().matcher.compare(*pair).threshold for pair in Embedder().embed(drawn(8)).reshape(4, 2, -1)]
    assert own.crowding.thresholds[1].cosine + own.crowding.least == pytest.approx(own.threshold(1e-3))
    assert min(needed) >= own.threshold(1e-3) - 1e-6


def test_a_cover_counts_only_when_both_faces_have_it():
    masked, other = (0.6 * AXES[1] + 0.8 * AXES[axis] for axis in (5, 6))
    assert MATCHER.compare(masked, AXES[5]).threshold == pytest.approx(TABLE[1].cosine, abs=1e-4)
    assert MATCHER.compare(masked, other)[:3] == (False, pytest.approx(0.36), pytest.approx(TABLE[1].cosine + 0.3))


def test_a_weak_model_still_judges_a_slightly_crowded_face():
    weak = Matcher(crowding=Crowding(NET, 0.1, 1.0, (Threshold(1e-2, 0.9, None, 0), Threshold(1e-3, 0.96, None, 0))))
    face = 0.4 * AXES[0] + 0.84**0.5 * AXES[5]
    assert weak.can_judge(face) and not weak.can_judge(AXES[0])


def test_a_face_too_crowded_matches_nothing_not_even_itself():
    assert MATCHER.compare(AXES[0], AXES[0]) == (False, 1, 1, TOO_CROWDED)
    assert MATCHER.can_judge(AXES[:3]).tolist() == [False, True, True]


@given(st.integers(0, 10**6))
def test_every_way_of_asking_gives_one_answer(seed):
    faces = unit(strangers(12, seed, 0.2) + np.random.default_rng(seed).uniform(0, 0.7, (12, 2)) @ AXES[:2])
    one_by_one = np.array([[MATCHER.compare(first, second).same for second in faces] for first in faces])
    assert ((MATCHER.scores(faces, faces) >= MATCHER.threshold()) == one_by_one).all()
    assert all_pairs(faces, np.arange(12), MATCHER).accepted(MATCHER.threshold()) == np.triu(one_by_one, 1).sum()
    lineup = Lineup(MATCHER, faces[:2], "ab")
    assert [lineup.search(face, 0.01)[1].same for face in faces] == one_by_one[:, :2].any(1).tolist()


def test_a_crowded_view_does_not_hide_the_right_one():
    probe = unit(0.3 * AXES[0] + AXES[5] + 0.6 * AXES[6])
    views = unit([0.7 * AXES[0] + AXES[5], AXES[5] + 0.8 * AXES[7] + 0.4 * AXES[6]])
    best, verdict = Lineup(MATCHER, views, "ab").search(probe, 0.01)
    assert (views @ probe).argmax() == 0 and best == 1 and verdict.same


@pytest.mark.parametrize("shared", [0, 0.1, 0.3])
def test_people_who_resemble_each_other_raise_the_bar(shared):
    lineup = Lineup(MATCHER, strangers(100, 0, shared), range(100))
    probes = strangers(2000, 1, shared)
    assert np.mean([lineup.search(probe, 0.01)[1].same for probe in probes]) <= 0.02
    assert lineup.resemblance >= 0.8 * shared if shared else lineup.resemblance < 0.01
    again = unit(lineup.views + 0.7 * probes[:100])
    assert all(lineup.search(probe, 0.01)[0] == row for row, probe in enumerate(again))
    assert np.mean([lineup.search(probe, 0.01)[1].same for probe in again]) > 0.95


def test_one_person_under_two_names_raises_nothing():
    views = strangers(6)
    assert Lineup(MATCHER, views[[0, 0, 1, 2, 3, 4]], "abcdef").resemblance == 0
    assert Lineup(MATCHER, views[[0] * 8 + [1, 2]], "aaaaaaaabc").resemblance == 0


def test_a_file_of_the_first_release_is_judged_by_its_cosine():
    own = Embedder().metadata
    stored = json.loads(own.to_json())
    assert len(json.dumps(stored.pop("crowding"), separators=(",", ":"))) <= 32_000
    old = Metadata.from_json(json.dumps(stored), "old")
    assert old == replace(own, crowding=None)
    assert Matcher(old.thresholds).threshold(1e-4) == own.threshold(1e-4)


@pytest.mark.parametrize("damage", [{"hidden_bias": "AAAA"}, {"hidden_weight": "?"}, {"output_bias": "AADAfw==" * 3}])
def test_damaged_crowding_is_refused(damage):
    stored = json.loads(Embedder().metadata.to_json())
    stored["crowding"]["net"] |= damage
    with pytest.raises(FaceletError, match="damaged metadata"):
        Metadata.from_json(json.dumps(stored), "file")
