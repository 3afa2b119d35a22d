"""Verification on the held-out sets of a data config, by which checkpoints and zoo models are chosen."""

import fnmatch
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from facelet.data.config import MAIN_SET, VerificationConfig
from facelet.data.datasets import Data, load_held_out
from facelet.data.faces import Faces
from facelet.evaluation.camera import at_pixels
from facelet.evaluation.metrics import FARS, MIN_FALSE_ACCEPTS, Flags, OperatingPoint, Scores, all_pairs
from facelet.evaluation.suites import dev_path
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels

Embed = Callable[[Pixels], Floats]
"""From (N, 112, 112, 3) crops to (N, D) unit embeddings."""


@dataclass(frozen=True)
class Verified:
    """A model's figures on one set."""

    eer: float
    rates: list[OperatingPoint]
    """TAR at each rate that the set supports. The last is the set's own figure."""
    scores: Scores = field(repr=False)

    @property
    def tar(self) -> float:
        """A set too small for any rate gives its TAR at the equal-error point."""
        return self.rates[-1].tar if self.rates else 1 - self.eer


def mean_tar(figures: dict[str, Verified]) -> float:
    return float(np.mean([each.tar for each in figures.values()]))


def _matching(faces: Faces, pattern: str, name: str) -> Flags:
    if pattern == "*":
        return np.ones(len(faces), np.bool_)
    files = [faces.key(index).rpartition("/")[2] for index in range(len(faces))]
    matches = np.array([fnmatch.fnmatchcase(file.lower(), str(pattern).lower()) for file in files])
    require(matches.any(), f"in the set {name} of data.dev, no file matches {pattern}: one is named {files[0]}")
    return matches


class _HeldOutSet:
    def __init__(self, config: VerificationConfig, faces: Faces) -> None:
        self.config = config
        self.faces = faces
        self._enrolled = np.flatnonzero(_matching(faces, config.enrol, config.name))
        self._probes = np.flatnonzero(_matching(faces, config.probe, config.name))
        self._every_pair = len(self._enrolled) == len(self._probes) == len(faces) and not config.pixels
        if config.name != MAIN_SET:
            self._check_size()

    def _pairs(self) -> tuple[Flags, Flags]:
        """Which of (enrolled, probes) are two photos of one person, and which show two people."""
        same = self.faces.labels[self._enrolled, None] == self.faces.labels[self._probes]
        return same & (self._enrolled[:, None] != self._probes), ~same

    def _check_size(self) -> None:
        genuine, impostors = (int(pairs.sum()) // (1 + self._every_pair) for pairs in self._pairs())
        far = self.config.far or FARS[0]
        where = f"the set {self.config.name} of data.dev"
        require(genuine, f"{where} has no pair of photos of one person")
        require(
            far * impostors >= MIN_FALSE_ACCEPTS, f"{where} has {impostors:,} impostor pairs, too few for FAR {far:g}"
        )

    def verify(self, enrol: Callable[[Faces], Floats], probe: Callable[[Faces], Floats], embed: Embed) -> Verified:
        """`enrol` and `probe` give the embeddings of all of a set's crops as they are."""
        if self._every_pair and enrol is probe:
            scores = all_pairs(probe(self.faces), self.faces.labels)
        elif self.config.pixels:
            shrunk = at_pixels(self.faces.take(self._probes), self.config.pixels)
            scores = self._scores(enrol(self.faces)[self._enrolled] @ embed(shrunk).T)
        else:
            scores = self._scores(enrol(self.faces)[self._enrolled] @ probe(self.faces)[self._probes].T)
        fars = [self.config.far] if self.config.far else FARS[:3]
        return Verified(scores.equal_error(), list(filter(None, map(scores.threshold, fars))), scores)

    def _scores(self, cosines: Floats) -> Scores:
        return Scores.of_probes(cosines, self.faces.labels, self._enrolled, self._probes)


class HeldOutSets:
    """The main set, if there is one, and then the further ones."""

    def __init__(self, data: Data, *, general: bool = False) -> None:
        """`general` adds the CelebA dev set where it is installed, to show what a model forgets of other people."""
        sets = ([(VerificationConfig(MAIN_SET), data.dev)] if data.dev else []) + data.further
        if general and dev_path().exists() and not data.faces.synthetic:
            celeba = load_held_out(str(dev_path()))
            used = [data.faces, *(faces for _, faces in sets)]
            if celeba.parts[0].fingerprint not in {part.fingerprint for faces in used for part in faces.parts}:
                sets.append((VerificationConfig("celeba_dev"), celeba))
        self._sets = [_HeldOutSet(config, faces) for config, faces in sets]

    def verify(self, embed: Embed, enrolled_by: Embed | None = None) -> dict[str, Verified]:
        """With `enrolled_by`, that model embeds the enrolled side, as in a gallery that it made."""
        probe = _once(embed)
        enrol = _once(enrolled_by) if enrolled_by else probe
        return {str(each.config.name): each.verify(enrol, probe, embed) for each in self._sets}


def _once(embed: Embed) -> Callable[[Faces], Floats]:
    """Sets that share their people share their embeddings."""
    return functools.cache(lambda faces: embed(faces.take(np.arange(len(faces)))))
