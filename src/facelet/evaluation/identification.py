"""One-shot, open-set identification: one photo of each person, the nearest one wins, and strangers come too."""

from collections import defaultdict
from typing import Any

import numpy as np

from facelet.evaluation.trial import Trial, percent
from facelet.runtime.errors import require

SIZES = (2, 10, 100, 1000, 10_000)

_ENROLLED = 500  # people, over all the random galleries of one size
_PROBES = 2000  # of each kind, for each gallery


def identification(trial: Trial) -> dict[str, Any]:
    """The threshold stays that of one comparison, so this shows how strangers' chances grow with the gallery."""
    faces, random = trial.suite.faces, np.random.default_rng(0)
    require(
        trial.suite.pairs is None or trial.suite.pairs.named,
        f"{trial.suite.name} names nobody, so it cannot be identified in",
    )
    vectors, labels = trial.embeddings.of(faces), faces.labels
    first, counts = np.unique(labels, return_index=True, return_counts=True)[1:]
    candidates, galleries = np.flatnonzero(counts > 1), {}
    for size in (size for size in SIZES if size <= min(len(candidates), len(counts) - 1)):
        trials = defaultdict(list)
        for _ in range(max(10, _ENROLLED // size)):
            people = random.choice(candidates, size, replace=False)
            enrolled = np.isin(labels, people)
            known = random.permutation(np.setdiff1d(np.flatnonzero(enrolled), first))[:_PROBES]
            strangers = random.permutation(np.flatnonzero(~enrolled))[:_PROBES]
            scores = trial.scores(vectors[known], vectors[first[people]])
            right = people[scores.argmax(1)] == labels[known]
            nearest = people[(vectors[known] @ vectors[first[people]].T).argmax(1)]
            trials["rank1"].append((known, nearest == labels[known]))
            trials["named_rightly"].append((known, right & (scores.max(1) >= trial.threshold)))
            trials["strangers_accepted"].append(
                (strangers, trial.scores(vectors[strangers], vectors[first[people]]).max(1) >= trial.threshold)
            )
        figures: dict[str, Any] = {}
        for name, parts in trials.items():
            probes, flags = map(np.concatenate, zip(*parts, strict=True))
            figures[name] = percent(flags)
            for group, own in trial.members(probes).items():
                figures.setdefault("groups", {}).setdefault(group, {})[name] = percent(flags[own])
        galleries[str(size)] = figures
    require(galleries, f"{trial.suite.name} needs three people, and two photos of two of them")
    return {"galleries": galleries}
