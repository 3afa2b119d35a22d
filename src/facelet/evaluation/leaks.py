"""Whether two sets share photos or people. Names can be changed, so this goes by content and by face.

Large sets are sampled. Faces are compared by the packaged model, so a find is a model's guess.
"""

import contextlib
import hashlib
import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from facelet.data.copies import originals, thumbnails
from facelet.data.faces import Faces
from facelet.data.overlap import lfw_names, plain_name
from facelet.data.pack import Indices
from facelet.evaluation.metrics import Flags
from facelet.evaluation.suites import benchmark_crops
from facelet.runtime.embedder import Embedder, unit
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, require

BENCHMARKS = {"lfw": "LFW", "cfp": "CFP", "pointing04": "Pointing'04"}
SAME_PERSON = 0.6
"""The score, with crowding, from which two people's mean faces are taken as one person's."""

# Photos in all, and of each person.
_SAMPLED = 8192
_EACH = 3
_SKETCHED = 64
_CHANCE = 0.25  # a smaller share of people may be celebrities, who are in many sets under many names
_FILE_NAMES = {
    "CFP": r"(^|/)\d{3}/(frontal|profile)/\d\d\.\w+$",
    "Pointing'04": r"personn?e?\d{5}[+-]\d+[+-]\d+\.\w+$",
}
_MOST_PICTURED = ("George_W_Bush", "Colin_Powell", "Tony_Blair", "Donald_Rumsfeld", "Gerhard_Schroeder", "Ariel_Sharon")


@cache
def _judge() -> Embedder | None:
    """A machine that only trains may lack the engine. Then content alone is compared."""
    return Embedder() if importlib.util.find_spec("onnxruntime") else None


def _few_each(faces: Faces) -> Indices:
    people = faces.distinct_labels
    order = np.argsort(np.random.default_rng(0).permutation(people.max() + 1)[people], kind="stable")
    starts = np.flatnonzero(np.r_[True, np.diff(people[order]) != 0])
    rank = np.arange(len(order)) - np.repeat(starts, np.diff(np.r_[starts, len(order)]))
    return np.sort(order[rank < _EACH][:_SAMPLED])


@dataclass
class _Sample:
    whole: Faces

    @cached_property
    def faces(self) -> Faces:
        """All, or else a few photos each of as many people as fit."""
        return self.whole if len(self.whole) <= _SAMPLED else self.whole.subset(_few_each(self.whole))

    @property
    def people(self) -> int:
        return int(self.faces.distinct_labels.max()) + 1

    @property
    def coverage(self) -> float:
        """The share of the whole set's people that it holds."""
        return self.people / (int(self.whole.distinct_labels.max()) + 1)

    @cached_property
    def thumbnails(self) -> Any:
        return np.load(self.faces.derived("thumbnails", lambda: [thumbnails(self.faces)]))

    @cached_property
    def centres(self) -> Floats:
        """(people, D): each one's mean face. No rows, for drawn faces."""
        judge = _judge()
        if judge is None or self.faces.synthetic:
            return np.empty((0, 0), np.float32)
        few = self.faces.subset(_few_each(self.faces))
        embeddings = np.load(few.derived(f"by-{judge.space[:8]}", lambda: map(judge.embed, few.chunks(256))))
        sums = np.zeros((self.people, judge.dimensions), np.float32)
        np.add.at(sums, few.distinct_labels, embeddings)
        return unit(sums)

    def sharing_photos(self, other: "_Sample") -> Flags:
        """For each of its people, whether `other` has one of their photos."""
        count = len(other.faces)
        copied = originals(np.r_[other.thumbnails, self.thumbnails])[count:] < count
        return np.bincount(self.faces.distinct_labels, copied & (np.ptp(self.thumbnails, axis=1) > 8)) > 0

    def sharing_faces(self, other: "_Sample") -> Flags:
        """For each of its people, whether `other` has them too."""
        judge = _judge()
        if (
            judge is None
            or not len(self.centres)
            or not judge.matcher.can_judge(self.centres).any()
            or not len(other.centres)
        ):
            return np.zeros(self.people, np.bool_)
        chunks = np.split(self.centres, range(512, self.people, 512))
        return np.concatenate([judge.matcher.scores(chunk, other.centres).max(1) >= SAME_PERSON for chunk in chunks])


def check_held_out(training: Faces, held_out: Faces) -> float:
    """Refuse held-out people who are in the training set under other names. A small share passes, and is given."""
    trained = _Sample(training)
    held = _Sample(held_out)
    by_photo = held.sharing_photos(trained)
    by_face = held.sharing_faces(trained)
    share = min(1.0, float(by_face.mean()) / trained.coverage)
    shared = by_photo if by_photo.any() else by_face & (by_face.sum() > 1 and share > _CHANCE)
    how = "have the same photos" if by_photo.any() else "have the same faces"
    require(
        not shared.any(),
        f"held-out people must not be trained on, and {shared.sum():,} in data.dev {how} as people in data.path, "
        f"such as {held.faces.people[int(shared.argmax())]}",
    )
    return round(share, 3)


def _benchmarks() -> Iterator[tuple[str, _Sample]]:
    """Those that are at hand."""
    for name, title in BENCHMARKS.items():
        with contextlib.suppress(FaceletError):
            yield title, _Sample(Faces.of([benchmark_crops(name)]))


def benchmark_people(faces: Faces) -> dict[str, int]:
    """How many of a sample of these people are in each benchmark, for those that have any."""
    if faces.synthetic:
        return {}
    own = _Sample(faces)
    counts = {title: int((own.sharing_photos(each) | own.sharing_faces(each)).sum()) for title, each in _benchmarks()}
    return {title: count for title, count in counts.items() if count}


def _named_like_benchmarks(faces: Faces) -> list[str]:
    keys = [faces.key(index) for index in faces.sample(2000)]
    found = [title for title, pattern in _FILE_NAMES.items() if any(re.search(pattern, key) for key in keys)]
    names = {plain_name(match[1]) for key in keys if (match := re.search(r"([^/]+)_\d{4}\.\w+$", key))}
    in_lfw = lfw_names() or set(map(plain_name, _MOST_PICTURED))
    return [*found, "LFW"] if names & in_lfw else found


def _alike_benchmarks(faces: Faces, benchmarks: dict[str, _Sample]) -> list[str]:
    own = _Sample(faces)
    found = []
    for title, benchmark in benchmarks.items():
        by_face = own.sharing_faces(benchmark)
        if own.sharing_photos(benchmark).any() or (by_face.sum() > 1 and by_face.mean() > _CHANCE):
            found.append(title)
    return found


def refuse_test_data(*sets: Faces | None) -> None:
    """Calibrating on a benchmark would flatter the figures that are then published on it."""
    benchmarks = cache(lambda: dict(_benchmarks()))
    for faces in dict.fromkeys(filter(None, sets)):
        shared = _named_like_benchmarks(faces)
        if not shared and not faces.synthetic:
            shared = _alike_benchmarks(faces, benchmarks())
        holds = f"the data holds photos of {' and '.join(shared)}"
        require(not shared, f"{holds}, which is for reporting only: calibrate on training crops")


def _digests(faces: Faces) -> Iterator[str]:
    return (hashlib.sha256(crop).hexdigest()[:12] for crops in faces.chunks(256) for crop in crops)


def sketch(faces: Faces) -> str:
    """Short hashes of a few crops. A model carries them, so that its training photos are known in a test set."""
    return " ".join(_digests(faces.subset(faces.sample(_SKETCHED))))


def stages(training: dict[str, Any]) -> list[dict[str, Any]]:
    """The runs that led to a model, from the first."""
    return [*stages(training["init"]), training] if "init" in training else [training]


def trained_on(training: dict[str, Any], faces: Faces) -> bool:
    """Whether `faces` holds any of the sketched crops of any stage of this training."""
    sketched = {digest for stage in stages(training) for digest in stage.get("data", {}).get("sketch", "").split()}
    return bool(sketched) and not sketched.isdisjoint(_digests(faces))
