"""The data that a model is quantized on, judged on, and given its thresholds from."""

from dataclasses import dataclass, replace

import numpy as np

from facelet.data.augment import new_faces
from facelet.data.faces import Faces
from facelet.evaluation.leaks import refuse_test_data
from facelet.export.crowding import USUAL_COHORT
from facelet.export.decision import Evidence
from facelet.export.files import WEIGHT_LIMITS
from facelet.export.finetune import finetune
from facelet.export.graph import Graph
from facelet.export.quantize import Quantized, quantize
from facelet.export.records import CalibrationRecord
from facelet.runtime.errors import require
from facelet.runtime.images import CROP, Pixels

MIN_CROPS = 16
USUAL_CROPS = 1024

_FULL_EFFORT_MACS = 80e6  # a larger network gets fewer crops and a smaller cohort, down to these:
_FEWEST_CROPS = 384
_SMALLEST_COHORT = 3072
_AMPLE_CROPS = 4096
_AMPLE_STEPS = 400
_JUDGED_WITHOUT_PEOPLE = 256


@dataclass(frozen=True)
class Calibration:
    faces: Faces
    evidence: Evidence
    """The files are judged on its held-out people, and get their thresholds from it."""
    crops: int | None = None
    """By default `USUAL_CROPS`, or fewer for a large network."""
    finetune: int = 0
    """Steps of quantization-aware fine-tuning for each format."""
    macs: int = 0
    """Of the network, once that is known."""

    def check(self) -> None:
        refuse_test_data(self.faces, self.evidence.held_out, self.evidence.others)
        require(MIN_CROPS <= self.wanted <= 16384, f"crops must be from {MIN_CROPS} to 16384, not {self.crops}")
        enough = len(self.faces) >= MIN_CROPS
        require(enough, f"calibration needs at least {MIN_CROPS} crops, and the data has {len(self.faces)}")
        require(self.finetune >= 0, f"finetune must not be negative, not {self.finetune}")

    def for_network(self, macs: int) -> "Calibration":
        sized = replace(self, macs=macs)
        cohort = max(_SMALLEST_COHORT, round(USUAL_COHORT * sized._effort))
        return replace(sized, evidence=replace(self.evidence, usual_cohort=cohort))

    @property
    def _effort(self) -> float:
        return min(1.0, _FULL_EFFORT_MACS / max(1, self.macs))

    @property
    def wanted(self) -> int:
        return max(_FEWEST_CROPS, round(USUAL_CROPS * self._effort)) if self.crops is None else self.crops

    @property
    def _blends(self) -> int:
        """Ranges and roundings that were fitted to a few faces do not suit others. Blends make up the number."""
        return max(0, min(self.wanted, USUAL_CROPS) - len(self.faces))

    def quantize(self, graph: Graph) -> Quantized:
        chosen = np.random.default_rng(0).permutation(self.faces.sample(self.wanted))  # no batch is of one person
        crops = self.faces.take(chosen, min(CROP, graph.input.side))
        quantized = quantize(graph, np.concatenate([crops, new_faces(crops, self._blends)]), WEIGHT_LIMITS)
        return finetune(quantized, WEIGHT_LIMITS, self.faces, self.finetune) if self.finetune else quantized

    def judging_crops(self) -> tuple[Pixels, np.ndarray | None]:
        """And their people, if they are held out."""
        if (held_out := self.evidence.held_out) is None:
            return self.faces.take(self.faces.sample(_JUDGED_WITHOUT_PEOPLE)), None
        return held_out.take(np.arange(len(held_out))), held_out.labels

    def description(self) -> CalibrationRecord:
        return {
            "crops": min(self.wanted, len(self.faces)),
            "blends": self._blends,
            "sha256": self.faces.fingerprint,
            "synthetic": self.faces.synthetic,
            "finetune_steps": self.finetune,
        }

    def advice(self, judged: Pixels) -> str:
        """What is most likely to help int8 past the gate, of the things that have not been tried."""
        faces = self.faces
        if _colourfulness(faces.take(faces.sample(64))) < 0.25 * _colourfulness(judged):
            return "The calibration photos are grey and the held-out ones are not: give data= some in colour"
        if len(faces) < min(self.wanted, USUAL_CROPS):
            return f"There are only {len(faces):,} photos to calibrate on: give data= more, which need no labels"
        untried = []
        if self.wanted < min(_AMPLE_CROPS, len(faces)):
            untried.append(f"crops={_AMPLE_CROPS}")
        if self.finetune < _AMPLE_STEPS:
            untried.append(f"finetune={_AMPLE_STEPS}")
        return f"Try {' '.join(untried)}" if untried else "Try a longer training, or photos more like the held-out ones"


def _colourfulness(crops: Pixels) -> float:
    return float(np.ptp(crops[:64], axis=-1).mean())
