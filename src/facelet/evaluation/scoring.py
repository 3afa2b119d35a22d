"""`SUITE@SPLIT`: which protocol a suite is scored by, and at which threshold."""

import re
from collections.abc import Callable
from typing import Any

from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.leaks import trained_on
from facelet.evaluation.metrics import all_pairs
from facelet.evaluation.protocols import PROTOCOLS, Protocol, Scored
from facelet.evaluation.protocols.base import Conditions
from facelet.evaluation.protocols.verification import Verification, degradation
from facelet.evaluation.suites import Suite
from facelet.evaluation.thresholds import fit_thresholds
from facelet.evaluation.trial import Trial
from facelet.runtime.errors import require
from facelet.runtime.images import CROP
from facelet.runtime.matching import Matcher
from facelet.runtime.probe import machine

ALIASES = {"distance": "lfw@distance", "identify": "lfw@identify"}

_BY_SUITE_ALONE = ("pose", "templates", "verification")


def split_name(name: str) -> tuple[str, str]:
    splits = "|".join(re.escape(each) for each in PROTOCOLS if each not in _BY_SUITE_ALONE)
    found = re.fullmatch(rf"(.+)@(\d+|dark|{splits})", ALIASES.get(name, name))
    suite, split = (found[1], found[2]) if found else (name, "")
    require(not split.isdigit() or 2 <= int(split) <= CROP, f"the size in suite={name} must be from 2 to {CROP}")
    return suite, split


def protocol_for(suite: Suite, split: str = "") -> Protocol[Any]:
    """With its default settings."""
    if not suite.pairs and len(suite.faces.people) == len(suite.faces):  # only strangers can be counted
        require(
            split in ("", "strangers", "disguised"), f"{suite.name}@{split} needs two photos of at least one person"
        )
        split = split or "strangers"
    if degradation(split):
        return Verification(split)
    usual = "pose" if suite.name == "pose" else "verification" if suite.templates is None else "templates"
    return PROTOCOLS[split or usual]()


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


def score(trial: Trial, protocol: Protocol[Any] | None = None) -> Scored[Any]:
    suite = trial.suite
    model = trial.embeddings.model
    protocol = protocol or protocol_for(suite)
    conditions = Conditions(
        images=len(suite.faces),
        images_sha256=suite.faces.fingerprint,
        protocol_sha256=suite.protocol,
        synthetic=suite.faces.synthetic,
        undetected=sum(len(part.undetected) for part in suite.faces.parts),
        mirror=trial.embeddings.mirror,
        engine=model.engine,
        features=machine()["features"],
        simulated=protocol.simulated,
        trained_on=trained_on(model.facts.training or {}, suite.faces),
        copies=suite.copied_pairs,
    )
    return Scored(type(protocol), protocol.score(trial), conditions)
