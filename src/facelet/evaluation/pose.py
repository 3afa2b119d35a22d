"""What turning the head costs, with yaw and pitch apart."""

import itertools
import re
from typing import Any

import numpy as np

from facelet.data.poses import angles
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.errors import require

ENROLMENTS = {"frontal": [(0, 0)], "five views": [(0, 0), (0, -45), (0, 45), (-30, 0), (30, 0)]}
"""Pitch and yaw of each enrolled view."""

_NAME = re.compile(r"personn?e?(\d\d)([12])\d\d([+-]\d+)([+-]\d+)\.\w+$", re.IGNORECASE)
_BANDS = {"yaw": (0, 10, 20, 30, 90), "pitch": (0, 4, 8, 90)}


def pose_map(trial: Trial) -> dict[str, Any]:
    """Pointing'04 has two series of each person, with true angles. Each is enrolled, and probed with the other."""
    faces = trial.suite.faces
    named = {index: found.groups() for index in range(len(faces)) if (found := _NAME.search(faces.key(index)))}
    require(named, f"{trial.suite.name} has no photos named as in Pointing'04, such as person01100-90+0.jpg")
    indices = np.array(list(named))
    person, series, pitch, yaw = np.array(list(named.values())).astype(int).T
    vectors, result = trial.embeddings.of(faces, indices), {}
    for name, views in ENROLMENTS.items():
        enrolled = np.array([view in views for view in zip(pitch.tolist(), yaw.tolist(), strict=True)])
        people = np.unique(person[enrolled])
        require(
            len(people) > 1 and set(people) == set(person),
            f"{trial.suite.name} lacks the frontal photos of some people",
        )
        other_series = series[:, None] != series[enrolled]
        cosines, best = (
            np.stack(
                [np.where(other_series, scores, -np.inf)[:, person[enrolled] == each].max(1) for each in people], 1
            )
            for scores in (vectors @ vectors[enrolled].T, trial.scores(vectors, vectors[enrolled]))
        )
        own = person[:, None] == people
        genuine, cells = best[own], sorted(set(zip(pitch.tolist(), yaw.tolist(), strict=True)))
        at = [(pitch == up) & (yaw == across) for up, across in cells]
        result[name] = {
            "tar": percent(genuine >= trial.threshold),
            "far": percent(best[~own] >= trial.threshold),
            "map": {
                "pitch": [up for up, _ in cells],
                "yaw": [across for _, across in cells],
                "cosine": [round(float(cosines[own][here].clip(-1).mean()), 3) for here in at],
                "tar": [percent(genuine[here] >= trial.threshold) for here in at],
            },
        }
        if trial.groups:
            result[name]["groups"] = {
                group: {"tar": percent(genuine[here] >= trial.threshold)}
                for group, here in trial.members(indices).items()
            }
    return {"enrolment": result}


def pitch_kept(pose: dict[str, Any], pitch: float) -> float:
    """The share of the level head's TAR that is left at a pitch, with frontal enrolment."""
    cells = pose["enrolment"]["frontal"]["map"]
    curve = {up: tar for up, across, tar in zip(cells["pitch"], cells["yaw"], cells["tar"], strict=True) if not across}
    return min(1.0, float(np.interp(pitch, list(curve), list(curve.values()))) / max(curve[0], 1e-9))


def by_angle(trial: Trial) -> dict[str, Any]:
    """Genuine pairs by the larger estimated angle of their two faces."""
    faces, rows = trial.suite.faces, trial.genuine_pairs()
    scores = trial.pair_scores(trial.embeddings.of(faces, rows[:, 0]), trial.embeddings.of(faces, rows[:, 1]))
    turned = np.abs(angles(faces))[rows].max(1)

    def bands(chosen: np.ndarray) -> dict[str, Any]:
        found: dict[str, Any] = {"yaw": {}, "pitch": {}}
        for name, angle in zip(found, turned.T, strict=True):
            for low, high in itertools.pairwise(_BANDS[name]):
                band = scores[chosen & (angle >= low) & (angle < high)]
                found[name][f"{low} to {high}"] = {"pairs": len(band), "tar": percent(band >= trial.threshold)}
        return found

    result = {"angles": "estimated from landmarks", "no_estimate": int(np.isnan(turned[:, 0]).sum())} | bands(
        np.ones(len(rows), np.bool_)
    )
    return result | (
        {"groups": {group: bands(own) for group, own in trial.members(rows[:, 0]).items()}} if trial.groups else {}
    )
