"""VGGFace2's protocol: the mean of five photos in one pose, against the mean of five others in each pose."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from facelet.evaluation.formats import Table, number
from facelet.evaluation.protocols.base import AT_THRESHOLD, Entry
from facelet.evaluation.protocols.verification import Verification, Verified, every_pair
from facelet.evaluation.suites import POSES
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.embedder import unit


@dataclass(frozen=True)
class PosePair:
    cosine: float
    tar: float


@dataclass(kw_only=True)
class TemplatesVerified(Verified):
    by_pose: dict[str, PosePair]


class Templates(Verification):
    Figures = TemplatesVerified
    needs_threshold = True
    in_brief = True

    def score(self, trial: Trial) -> TemplatesVerified:
        rows = trial.suite.templates  # (people, poses, 2, photos)
        assert rows is not None
        photos = trial.embeddings.of(trial.suite.faces, rows.ravel()).reshape(*rows.shape, -1)
        templates = unit(photos.mean(3))
        by_pose = {}
        for (a, first), (b, second) in itertools.product(enumerate(POSES), repeat=2):
            enrolled = templates[:, a, 0]
            probes = templates[:, b, 1]
            cosine = round(float((enrolled * probes).sum(1).mean()), 3)
            tar = percent(trial.pair_scores(enrolled, probes) >= trial.threshold)
            by_pose[f"{first} to {second}"] = PosePair(cosine, tar)
        verified = every_pair(trial, templates.reshape(-1, templates.shape[-1]), rows[..., 0].ravel())
        return TemplatesVerified(**vars(verified), by_pose=by_pose)

    @classmethod
    def tables(cls, entries: Sequence[Entry[Any]]) -> list[Table]:
        rows = [
            entry.row() | {poses: number(found.tar) for poses, found in entry.figures.by_pose.items()}
            for entry in entries
        ]
        return [Table.of("TAR between poses", rows, AT_THRESHOLD)]

    @classmethod
    def plot(cls, entries: Sequence[Entry[Any]]) -> None:  # type: ignore[override]
        """Its curve is among those of verification."""
