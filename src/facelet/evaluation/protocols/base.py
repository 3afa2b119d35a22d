"""What a protocol provides: its settings, how it scores a suite, its figures, and their tables and plots."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from facelet.evaluation.formats import Table
from facelet.evaluation.records import ModelFacts
from facelet.evaluation.titles import naming, suite_title
from facelet.evaluation.trial import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, str]

AT_THRESHOLD = "Percent, as each model's runtime decides at the false-accept rate shown."


class Headline(NamedTuple):
    """The one figure, in percent, that stands for a suite in the main tables."""

    value: float
    title: str = ""
    """What follows the suite's name in a column's heading. Accuracy needs nothing."""


@dataclass(frozen=True)
class ThresholdUsed:
    far: float
    cosine: float
    source: str
    """The file itself, or the suite that it was fitted on."""


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Of one suite's figures."""

    name: str = ""
    images: int
    images_sha256: str
    protocol_sha256: str
    synthetic: bool
    undetected: int
    mirror: bool
    engine: str
    features: list[str] | None = None
    simulated: bool = False
    trained_on: bool = False
    copies: int = 0


@dataclass(frozen=True)
class Scored[F]:
    protocol: "type[Protocol[F]]"
    figures: F
    conditions: Conditions
    threshold: ThresholdUsed | None = None
    leak: str | None = None
    """Why the figures are flattered, if they are."""

    @property
    def headline(self) -> Headline | None:
        return self.protocol.headline(self.figures)

    def marked(self, text: str) -> str:
        return f"{text} ({self.leak})" if self.leak else text


@dataclass(frozen=True)
class Entry[F]:
    """One file's figures on one suite, as tables and plots are given them."""

    model: ModelFacts
    suite: str
    scored: Scored[F]
    others: dict[str, Scored[Any]]
    """All of that file's suites."""

    @property
    def figures(self) -> F:
        return self.scored.figures

    def row(self, *, far: bool = True) -> Row:
        """The cells that say whose figures these are. `far` is for figures that depend on the file's threshold."""
        row = naming(self.model) | {"Suite": self.scored.marked(suite_title(self.suite))}
        return row | ({"FAR": f"{self.scored.threshold.far:.0e}"} if far and self.scored.threshold else {})


def one_file_each[F](entries: Sequence[Entry[F]]) -> list[Entry[F]]:
    """A model's files draw nearly the same curve, so one that would ship stands for them."""
    chosen: dict[tuple[str, str], Entry[F]] = {}
    for entry in sorted(entries, key=lambda each: each.model.precision != "int8"):
        chosen.setdefault((entry.model.name, entry.suite), entry)
    return list(chosen.values())


class Protocol[F](ABC):
    """A dataclass, whose fields are keys of `evaluate`."""

    Figures: ClassVar[type]
    """The dataclass that `score` gives. It is stored as JSON."""
    needs_threshold: ClassVar[bool] = True
    """Then `trial.matcher` is set."""
    in_brief: ClassVar[bool] = True
    """Whether `evaluate` prints its tables. The report always has them."""

    @property
    def simulated(self) -> bool:
        return False

    @abstractmethod
    def score(self, trial: Trial) -> F: ...

    @classmethod
    def headline(cls, figures: F) -> Headline | None:
        return None

    @classmethod
    def tables(cls, entries: Sequence[Entry[F]]) -> list[Table]:
        return []

    @classmethod
    def plot(cls, entries: Sequence[Entry[F]]) -> "Figure | None":
        """It is shown below the first of `tables`."""
        return None

    @classmethod
    def groups(cls, figures: F) -> Iterable[tuple[str, str, Row]]:
        """For the table of groups: a part of the suite or "", a group, and its cells."""
        return ()
