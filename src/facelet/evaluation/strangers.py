"""Do strangers stay strangers? Each group fills a gallery of its own, and the runtime's defaults decide."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from facelet.data.disguises import DISGUISES, disguised
from facelet.data.pack import Indices
from facelet.evaluation.metrics import Flags, Labels
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.matching import Lineup, Matcher
from facelet.runtime.quality import Quality
from facelet.runtime.recognizer import Recognizer

ENROLLED = 100
EVERYONE = "everyone"

_PROBES = 6000  # of each kind, over all the galleries of a group
_GALLERIES = 20, 400  # the least and most
_DISGUISED = 256


def _galleries(labels: Labels, judged: Flags) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Random galleries of one photo a person: the enrolled photos, other photos of those people, and strangers."""
    people = len(np.unique(labels[judged]))
    size = min(ENROLLED, people - 1)
    if size < 1:
        return
    count = int(np.clip(_PROBES * people / (people - size) / judged.sum(), *_GALLERIES))
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(len(labels))
        usable = order[judged[order]]
        enrolled = usable[np.sort(np.unique(labels[usable], return_index=True)[1])[:size]]
        known = np.isin(labels[order], labels[enrolled])
        each = _PROBES // count
        yield enrolled, order[known & ~np.isin(order, enrolled)][:each], order[~known & judged[order]][:each]


def _figures(embeddings: Floats, labels: Labels, sound: Flags, matcher: Matcher) -> dict[str, Any]:
    """Strangers are counted among the faces that are judged. A true match that is not judged counts as missed."""
    judged = sound & matcher.can_judge(embeddings)
    named, named_rightly, size = [], [], 0
    for enrolled, known, strangers in _galleries(labels, judged):
        lineup, size = Lineup(matcher, embeddings[enrolled], labels[enrolled].tolist()), len(enrolled)
        named += [lineup.search(embeddings[probe], Recognizer.far)[1].same for probe in strangers]
        for probe in known:
            best, verdict = lineup.search(embeddings[probe], Recognizer.far)
            named_rightly.append(judged[probe] and verdict.same and lineup.owners[best] == labels[probe])
    return {
        "enrolled": size,
        "judged": percent(judged),
        "named": percent(named),
        "named_rightly": percent(named_rightly),
    }


def _pairs_matched(embeddings: Floats, labels: Labels, matcher: Matcher) -> dict[str, Any]:
    """Of all pairs of strangers, as `verify` compares them."""
    matched = matcher.scores(embeddings, embeddings) >= matcher.threshold()
    return {"judged": percent(matcher.can_judge(embeddings)), "matched": percent(matched[labels[:, None] != labels])}


def _both_ways(trial: Trial, measure: Callable[[Matcher], dict[str, Any]]) -> dict[str, Any]:
    """With the file's own decision and, where that uses crowding, with its plain cosine too."""
    named = trial.suite.pairs is None or trial.suite.pairs.named
    require(named, f"counting strangers needs person labels, and {trial.suite.name} has none")
    matcher = trial.decider
    return measure(matcher) | ({"cosine_alone": measure(Matcher(matcher.thresholds))} if matcher.crowding else {})


def strangers(trial: Trial) -> dict[str, Any]:
    faces = trial.suite.faces
    embeddings = trial.embeddings.of(faces)
    sound = np.array([Quality().of_crop(crop) is None for crops in faces.chunks(256) for crop in crops])
    groups = {EVERYONE: np.ones(len(faces), np.bool_)} | trial.members(np.arange(len(faces)))
    found = {}
    for name, own in groups.items():
        measure = partial(_figures, embeddings[own], faces.labels[own], sound[own])
        found[name] = {"people": len(np.unique(faces.labels[own]))} | _both_ways(trial, measure)
    return {"gallery_far": Recognizer.far, "strangers": found}


def disguised_strangers(trial: Trial) -> dict[str, Any]:
    faces, found = trial.suite.faces, {}
    chosen = faces.sample(_DISGUISED)
    for name in DISGUISES:
        embeddings = trial.embeddings.of(faces, chosen, partial(disguised, name=name, seed=1000))
        found[name] = _both_ways(trial, partial(_pairs_matched, embeddings, faces.labels[chosen]))
    return {"simulated": True, "disguised": found}
