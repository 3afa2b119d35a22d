"""`SUITE@SPLIT`: which question is asked of a suite, and at which threshold."""

import functools
import re
from collections.abc import Callable
from typing import Any

from facelet.evaluation.camera import at_pixels, in_the_dark
from facelet.evaluation.distance import Goal, by_distance
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.identification import identification
from facelet.evaluation.leaks import trained_on
from facelet.evaluation.metrics import all_pairs
from facelet.evaluation.pose import by_angle, pose_map
from facelet.evaluation.scoring import templates, verification
from facelet.evaluation.strangers import disguised_strangers, strangers
from facelet.evaluation.suites import Suite
from facelet.evaluation.thresholds import fit_thresholds
from facelet.evaluation.trial import Trial
from facelet.runtime.errors import require
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.matching import Matcher
from facelet.runtime.probe import machine

SPLITS = ("dark", "angle", "distance", "identify", "strangers", "disguised")
ALIASES = {"distance": "lfw@distance", "identify": "lfw@identify"}

_PROTOCOLS = {"angle": by_angle, "identify": identification, "strangers": strangers, "disguised": disguised_strangers}


def split_name(name: str) -> tuple[str, str]:
    found = re.fullmatch(rf"(.+)@(\d+|{'|'.join(SPLITS)})", ALIASES.get(name, name))
    suite, split = (found[1], found[2]) if found else (name, "")
    require(not split.isdigit() or 2 <= int(split) <= CROP, f"the size in suite={name} must be from 2 to {CROP}")
    return suite, split


def degradation(split: str) -> Callable[[Pixels], Pixels] | None:
    return (
        functools.partial(at_pixels, pixels=int(split)) if split.isdigit() else in_the_dark if split == "dark" else None
    )


def usual_split(suite: Suite, split: str) -> str:
    """With one photo a person there is no genuine pair, and only strangers can be counted."""
    if suite.pairs or len(suite.faces.people) < len(suite.faces):
        return split
    require(split in ("", "strangers", "disguised"), f"{suite.name}@{split} needs two photos of at least one person")
    return split or "strangers"


def needs_threshold(suite: Suite, split: str) -> bool:
    return usual_split(suite, split) in SPLITS[1:] or suite.name == "pose" or suite.templates is not None


def find_matcher(embeddings: Embeddings, held_out: Callable[[], Suite | None] | None) -> tuple[Matcher, str] | None:
    """The decision that the file ships with, or else thresholds fitted in the same way on `held_out`, and which."""
    metadata = embeddings.model.metadata
    if metadata and metadata.thresholds and not embeddings.mirror:
        return Matcher(metadata.thresholds, metadata.crowding), "the file"
    if held_out is None or (suite := held_out()) is None:
        return None
    thresholds = fit_thresholds(all_pairs(embeddings.of(suite.faces), suite.faces.labels))
    require(thresholds, f"{suite.name} has too few pairs of strangers to fit a threshold")
    return Matcher(thresholds), suite.name


def score(trial: Trial, split: str = "", goal: Goal | None = None) -> dict[str, Any]:
    suite, faces = trial.suite, trial.suite.faces
    split = usual_split(suite, split)
    facts = {"images": len(faces), "images_sha256": faces.fingerprint, "protocol_sha256": suite.protocol}
    facts |= {"synthetic": faces.synthetic, "undetected": sum(len(part.undetected) for part in faces.parts)}
    facts |= {
        "mirror": trial.embeddings.mirror,
        "engine": trial.embeddings.model.engine,
        "features": machine()["features"],
    }
    if trained_on(trial.embeddings.model.facts.get("training", {}), faces):
        facts["trained_on"] = True
    if copies := suite.copied_pairs:
        facts["copies"] = copies
    if change := degradation(split):
        return facts | {"simulated": True} | verification(trial, change)
    if split == "distance":
        return facts | by_distance(trial, goal or Goal({}))
    if split:
        return facts | _PROTOCOLS[split](trial)
    return facts | (pose_map if suite.name == "pose" else verification if suite.templates is None else templates)(trial)
