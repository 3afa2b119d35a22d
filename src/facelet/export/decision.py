"""Fit what a file needs to decide on a match: its crowding and its thresholds."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from facelet.data.faces import Faces
from facelet.evaluation.metrics import Labels, Scores, all_pairs
from facelet.evaluation.thresholds import ENOUGH_PEOPLE, fit_thresholds, shifted_thresholds
from facelet.export.crowding import MIN_COHORT, USUAL_COHORT, embed_cohort, learn_crowding
from facelet.export.records import CalibrationRecord, FacesRecord, StoredDecision
from facelet.runtime.crowding import Crowding, CrowdingNet
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.images import Pixels
from facelet.runtime.thresholds import Threshold, threshold_at

USUAL_SHARE = 0.6
"""Of the held-out faces, the least crowded share, which gets no margin."""
GAIN = 1.0

_TYPICAL_FAR = 1e-3
_STRANGERS = 100, 1024  # the least and most unlabelled photos that serve as strangers
_SAME_PERSON = 6.0  # deviations above the median, from which two unlabelled photos are taken to show one person


@dataclass(frozen=True)
class Evidence:
    held_out: Faces | None = None
    """People that the model has not trained on."""
    others: Faces | None = None
    """Any other faces. They are the cohort, and the unlabelled among them serve as strangers."""
    parent: Embedder | None = None
    """A file with thresholds, of the same weights or of those that these were fine-tuned from."""
    cohort: int | None = None
    """How many of `others` to learn crowding from. By default none, if `parent` knows its own."""
    shared: float = 0.0
    """The estimated share of the held-out people who were trained on all the same, under other names."""

    usual_cohort: int = USUAL_COHORT
    """How many that is, when crowding has to be learned and `cohort` does not say."""
    earlier: tuple[Embedder, ...] = ()
    """Files besides `parent` whose galleries the model should open."""

    @property
    def people(self) -> int:
        return len(self.held_out.people) if self.held_out else 0

    @cached_property
    def strangers(self) -> Faces | None:
        unlabelled = self.others and self.others.subset(~self.others.labelled)
        if not unlabelled or len(unlabelled) < _STRANGERS[0]:
            return None
        return unlabelled.subset(unlabelled.sample(_STRANGERS[1]))

    @property
    def basis(self) -> str | None:
        """What the thresholds rest on."""
        if self.people < ENOUGH_PEOPLE and self.parent:
            return "parent"
        if self.people < ENOUGH_PEOPLE and self.strangers:
            return "unlabelled photos"
        return "held-out people" if self.held_out else None

    @property
    def _inherited(self) -> Crowding | None:
        return self.parent.matcher.crowding if self.parent and not self.cohort else None

    @property
    def _cohort_size(self) -> int:
        available = len(self.others) if self.others and self.basis and not self._inherited else 0
        return min(available, self.cohort or self.usual_cohort) if available >= MIN_COHORT else 0

    def crowding_net(self, embed: Callable[[Pixels], Floats]) -> CrowdingNet | None:
        if self.others and self._cohort_size:
            return learn_crowding(embed_cohort(self.others, embed, self._cohort_size))
        return self._inherited.net if self._inherited else None

    def description(self) -> CalibrationRecord:
        """What a file records of it."""
        described: CalibrationRecord = {"held_out": None, "thresholds_from": self.basis, "cohort": None}
        if self.held_out:
            faces = self.held_out
            held_out = FacesRecord(images=len(faces), people=self.people, sha256=faces.fingerprint)
            if self.shared:
                held_out["trained_on"] = self.shared
            described["held_out"] = held_out
        if self.others and self._cohort_size:
            described["cohort"] = {"images": self._cohort_size, "sha256": self.others.fingerprint}
        if self.parent and self.parent.metadata and (self._inherited or self.basis == "parent"):
            parent = self.parent.metadata
            described["parent"] = {"name": parent.name, "weights": parent.weights}
            if self._inherited:
                described["cohort"] = parent.source["calibration"].get("cohort")
        return described


@dataclass(frozen=True)
class Decision:
    thresholds: tuple[Threshold, ...] = ()
    crowding: Crowding | None = None

    def as_dict(self) -> StoredDecision:
        """Without the crowding's network, which all files of a model share."""
        crowding = asdict(self.crowding) if self.crowding else None
        if crowding:
            del crowding["net"]
        return {"thresholds": [asdict(threshold) for threshold in self.thresholds], "crowding": crowding}

    @classmethod
    def from_dict(cls, stored: StoredDecision, net: dict[str, Any] | None) -> Self:
        without_net = stored.get("crowding")
        crowding = Crowding.from_dict(without_net | {"net": net}) if without_net else None
        return cls(tuple(map(Threshold.from_dict, stored["thresholds"])), crowding)


def _score_matrix(embeddings: Floats, crowding: Crowding | None) -> Floats:
    cosines: Floats = embeddings @ embeddings.T
    if crowding is None:
        return cosines
    traits = crowding.traits(embeddings)
    return cosines - crowding.surcharge(traits[:, None], traits)


def _stranger_scores(embeddings: Floats, crowding: Crowding | None) -> Scores:
    """Of unlabelled photos, without the pairs that can only be one person twice."""
    pairs = np.transpose(np.triu_indices(len(embeddings), 1))
    scores = _score_matrix(embeddings, crowding)[tuple(pairs.T)]
    low, median = np.percentile(scores, (15.87, 50))  # one deviation apart, on the side where no match lies
    kept = scores <= median + _SAME_PERSON * (median - low)
    return Scores.of_pairs(scores[kept], np.zeros(kept.sum(), np.bool_), pairs[kept])


def _upper_scores(embeddings: Floats, labels: Labels, crowding: Crowding | None) -> float:
    """The mean of the highest tenth of the strangers' scores."""
    impostors = _score_matrix(embeddings, crowding)[labels[:, None] != labels]
    return float(impostors[impostors >= np.quantile(impostors, 0.9)].mean())


class _Fit:
    """For one file."""

    def __init__(self, evidence: Evidence, embed: Callable[[Pixels], Floats], held_out: Floats | None) -> None:
        self.evidence = evidence
        self.embed = embed
        self.held_out = held_out

    @cached_property
    def strangers(self) -> Floats:
        assert self.evidence.strangers
        return self.embed(self.evidence.strangers.take(np.arange(len(self.evidence.strangers))))

    @cached_property
    def paired(self) -> tuple[Floats, Floats, Labels]:
        """The same faces by this file and by its parent, and their people."""
        faces = self.evidence.held_out or self.evidence.others
        assert faces and self.evidence.parent
        chosen = faces.sample(256)
        crops = faces.take(chosen)
        return self.embed(crops), self.evidence.parent.embed(crops), faces.distinct_labels[chosen]

    def _drift(self, crowding: Crowding | None, before: Crowding | None) -> float:
        own, parents, labels = self.paired
        if len(set(labels.tolist())) < 2:
            return 0.0
        before = before and replace(before, least=0.0)  # as it was when its thresholds were fitted
        return _upper_scores(own, labels, crowding) - _upper_scores(parents, labels, before)

    def thresholds(self, crowding: Crowding | None) -> tuple[tuple[Threshold, ...], float]:
        """For scores less the surcharge of `crowding`. Also gives the median score of strangers."""
        evidence, scores = self.evidence, None
        if evidence.held_out and self.held_out is not None:
            scores = all_pairs(self.held_out, evidence.held_out.labels, crowding)
        if evidence.basis == "parent":
            assert evidence.parent
            before = evidence.parent.matcher.crowding if crowding else None
            prior = before.thresholds if before else evidence.parent.matcher.thresholds
            drift = max(0.0, self._drift(crowding, before))
            return shifted_thresholds(prior, scores, drift), (before.median if before else 0.0) + drift
        if evidence.basis == "unlabelled photos":
            unlabelled = _stranger_scores(self.strangers, crowding)
            prior = fit_thresholds(unlabelled)
            return shifted_thresholds(prior, scores) if scores else prior, unlabelled.median_impostor
        return (fit_thresholds(scores), scores.median_impostor) if scores else ((), 0.0)

    def usual_crowding(self, net: CrowdingNet) -> float:
        """Measured on the faces that the thresholds rest on."""
        if self.evidence.basis == "parent":
            assert self.evidence.parent
            if (before := self.evidence.parent.matcher.crowding) and before.net == net:
                return before.usual
            faces = self.paired[0]
        else:
            faces = (
                self.strangers if self.held_out is None or self.evidence.basis != "held-out people" else self.held_out
            )
        return round(float(np.quantile(net(faces)[:, 0], USUAL_SHARE)), 6)


def fit_decision(
    evidence: Evidence, net: CrowdingNet | None, embed: Callable[[Pixels], Floats], held_out: Floats | None
) -> Decision:
    """For the file that `embed` runs. held_out: (N, D), its embeddings of the evidence's held-out faces."""
    fit = _Fit(evidence, embed, held_out)
    plain, _ = fit.thresholds(None)
    if not plain or net is None:
        return Decision(plain)
    crowding = Crowding(net, fit.usual_crowding(net), GAIN)
    thresholds, median = fit.thresholds(crowding)
    least = max(0.0, threshold_at(plain, _TYPICAL_FAR) - threshold_at(thresholds, _TYPICAL_FAR))
    return Decision(plain, replace(crowding, thresholds=thresholds, median=median, least=least))
