"""What turning the head costs, at Pointing'04's true angles."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from facelet.evaluation.formats import Table, number
from facelet.evaluation.metrics import Flags, Labels
from facelet.evaluation.protocols.base import AT_THRESHOLD, Entry, Protocol, Row, one_file_each
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENROLMENTS = {"frontal": [(0, 0)], "five views": [(0, 0), (0, -45), (0, 45), (-30, 0), (30, 0)]}
"""Pitch and yaw of each enrolled view."""

_NAME = re.compile(r"personn?e?(\d\d)([12])\d\d([+-]\d+)([+-]\d+)\.\w+$", re.IGNORECASE)
_TABLED_VIEWS = {
    "Yaw 60": [(0, -60), (0, 60)],
    "Yaw 90": [(0, -90), (0, 90)],
    "Up 30": [(30, 0)],
    "Up 60": [(60, 0)],
    "Down 30": [(-30, 0)],
    "Down 60": [(-60, 0)],
}


@dataclass(frozen=True)
class PoseMap:
    """A value in each list for each pose."""

    pitch: list[int]
    yaw: list[int]
    cosine: list[float]
    tar: list[float]

    def tars(self) -> dict[tuple[int, int], float]:
        return dict(zip(zip(self.pitch, self.yaw, strict=True), self.tar, strict=True))


@dataclass(frozen=True)
class GroupTar:
    tar: float | None


@dataclass(frozen=True)
class Enrolment:
    tar: float
    far: float
    map: PoseMap
    groups: dict[str, GroupTar] = field(default_factory=dict)


@dataclass(frozen=True)
class PoseFigures:
    enrolment: dict[str, Enrolment]

    def kept_at(self, pitch: float) -> float:
        """The share of the level head's TAR that is left at a pitch, with frontal enrolment."""
        curve = {up: tar for (up, across), tar in self.enrolment["frontal"].map.tars().items() if across == 0}
        return min(1.0, float(np.interp(pitch, list(curve), list(curve.values()))) / max(curve[0], 1e-9))


def _best_by_person(scores: Floats, allowed: Flags, owners: Labels) -> Floats:
    """scores, allowed: (probes, views). Gives (probes, people): the best allowed view of each person."""
    scores = np.where(allowed, scores, -np.inf)
    return np.stack([scores[:, owners == person].max(1) for person in np.unique(owners)], 1)


class Pose(Protocol[PoseFigures]):
    """There are two series of each person. Each is enrolled, and probed with the other."""

    Figures = PoseFigures

    def score(self, trial: Trial) -> PoseFigures:
        faces = trial.suite.faces
        named = {index: found.groups() for index in range(len(faces)) if (found := _NAME.search(faces.key(index)))}
        require(named, f"{trial.suite.name} has no photos named as in Pointing'04, such as person01100-90+0.jpg")
        indices = np.array(list(named))
        person, series, pitch, yaw = np.array(list(named.values())).astype(int).T
        poses = list(zip(pitch.tolist(), yaw.tolist(), strict=True))
        cells = {(up, across): (pitch == up) & (yaw == across) for up, across in sorted(set(poses))}
        vectors = trial.embeddings.of(faces, indices)
        enrolments = {}
        for name, views in ENROLMENTS.items():
            enrolled = np.array([pose in views for pose in poses])
            people = np.unique(person[enrolled])
            complete = len(people) > 1 and set(people) == set(person)
            require(complete, f"{trial.suite.name} lacks the frontal photos of some people")
            other_series = series[:, None] != series[enrolled]
            cosines = _best_by_person(vectors @ vectors[enrolled].T, other_series, person[enrolled])
            scores = _best_by_person(trial.scores(vectors, vectors[enrolled]), other_series, person[enrolled])
            own = person[:, None] == people
            accepted = scores[own] >= trial.threshold
            pose_map = PoseMap(
                pitch=[up for up, _ in cells],
                yaw=[across for _, across in cells],
                cosine=[round(float(cosines[own][here].clip(-1).mean()), 3) for here in cells.values()],
                tar=[percent(accepted[here]) for here in cells.values()],
            )
            groups = {group: GroupTar(percent(accepted[here])) for group, here in trial.members(indices).items()}
            enrolments[name] = Enrolment(percent(accepted), percent(scores[~own] >= trial.threshold), pose_map, groups)
        return PoseFigures(enrolments)

    @classmethod
    def tables(cls, entries: Sequence[Entry[PoseFigures]]) -> list[Table]:
        rows = []
        for entry in entries:
            for name, found in entry.figures.enrolment.items():
                row = entry.row() | {"Enrolment": name, "TAR, all poses": number(found.tar)}
                tars = found.map.tars()
                for title, views in _TABLED_VIEWS.items():
                    if present := [tars[view] for view in views if view in tars]:
                        row[title] = number(sum(present) / len(present))
                rows.append(row | {"Strangers": number(found.far, 2)})
        return [Table.of("Pose", rows, f"{AT_THRESHOLD} Angles are true ones, in degrees.")]

    @classmethod
    def plot(cls, entries: Sequence[Entry[PoseFigures]]) -> "Figure":
        from facelet.evaluation.drawing import panels, plain_text

        maps = {
            f"{entry.model.name}, {name}": found.map
            for entry in one_file_each(entries)
            for name, found in entry.figures.enrolment.items()
        }
        figure, axes = panels(len(maps), 4, (3.1, 2.5))
        for (title, cells), panel in zip(maps.items(), axes, strict=True):
            pitches, rows = np.unique(cells.pitch, return_inverse=True)
            yaws, columns = np.unique(cells.yaw, return_inverse=True)
            grid = np.full((len(pitches), len(yaws)), np.nan)
            grid[rows, columns] = cells.tar
            image = panel.imshow(grid, origin="lower", vmin=0, vmax=100, aspect="auto", interpolation="none")
            panel.set_xticks(range(0, len(yaws), 2), yaws[::2], fontsize=8)
            panel.set_yticks(range(len(pitches)), pitches, fontsize=8)
            panel.set(xlabel="Yaw", ylabel="Pitch (up)")
            panel.set_title(plain_text(title), fontsize=10)
        figure.colorbar(image, ax=axes, label="TAR, %", shrink=min(1, 8 / len(maps)))
        return figure

    @classmethod
    def groups(cls, figures: PoseFigures) -> Iterator[tuple[str, str, Row]]:
        for name, enrolment in figures.enrolment.items():
            for group, found in enrolment.groups.items():
                yield name, group, {"tar": number(found.tar, 2)}
