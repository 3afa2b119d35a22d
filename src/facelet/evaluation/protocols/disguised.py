"""Do two strangers match because they are disguised alike?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from facelet.data.disguises import DISGUISES, disguised
from facelet.evaluation.formats import Table
from facelet.evaluation.metrics import Labels
from facelet.evaluation.protocols.base import Entry, Protocol
from facelet.evaluation.protocols.strangers import BRACKETS, by_model, matchers
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.engines import Floats
from facelet.runtime.matching import Matcher

_FACES = 256


@dataclass(frozen=True)
class Matched:
    judged: float | None
    matched: float | None
    """Of all pairs of strangers, as `verify` compares them."""


@dataclass(frozen=True)
class DisguiseMatched(Matched):
    cosine_alone: Matched | None = None


@dataclass(frozen=True)
class DisguisedFigures:
    disguised: dict[str, DisguiseMatched]


def _matched(embeddings: Floats, labels: Labels, matcher: Matcher) -> Matched:
    matched = matcher.scores(embeddings, embeddings) >= matcher.threshold()
    return Matched(percent(matcher.can_judge(embeddings)), percent(matched[labels[:, None] != labels]))


class Disguised(Protocol[DisguisedFigures]):
    Figures = DisguisedFigures

    @property
    def simulated(self) -> bool:
        return True

    def score(self, trial: Trial) -> DisguisedFigures:
        own, plain = matchers(trial)
        faces = trial.suite.faces
        chosen = faces.sample(_FACES)
        found = {}
        for name in DISGUISES:
            embeddings = trial.embeddings.of(faces, chosen, partial(disguised, name=name, seed=1000))
            measure = partial(_matched, embeddings, faces.labels[chosen])
            found[name] = DisguiseMatched(**vars(measure(own)), cosine_alone=measure(plain) if plain else None)
        return DisguisedFigures(found)

    @classmethod
    def tables(cls, entries: Sequence[Entry[DisguisedFigures]]) -> list[Table]:
        rows = by_model(entries, lambda figures: figures.disguised, "matched", digits=2)
        note = "Percent of the pairs of strangers that match when both are disguised alike. The defaults promise 0.1. "
        note += f"Simulated, and facelet's crowding is learned on such simulations. {BRACKETS}"
        return [Table.of("Disguised strangers matched", rows, note)]
