"""Judge an exported file by its output in its real engine."""

from dataclasses import dataclass

import numpy as np

from facelet.evaluation.metrics import Labels, all_pairs, interval
from facelet.export.records import Figures, TarFigures
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require

FLOAT_COSINE = 0.9999
SIMULATED_COSINE = 0.98
CHANCE_EER = 0.4
_COLLAPSED = 0.98  # the mean cosine between faces
_JUDGED_FARS = (1e-4, 1e-3)


@dataclass(frozen=True)
class Budget:
    cosine: float = 0.99
    """Least mean cosine of int8 to float."""
    tar: float = 1.0
    """Points of TAR that int8 may lose. It fails when the whole 95% interval of its loss lies beyond this."""
    measured_tar: float = 100.0
    """Points that it may be measured to lose, however wide the interval."""

    def __post_init__(self) -> None:
        require(-1 <= self.cosine <= 1, f"min_cosine must be from -1 to 1, not {self.cosine}")
        require(self.tar >= 0, f"max_tar_loss must not be negative, not {self.tar}")


class Judge:
    """Compares unit embeddings with PyTorch's. With `labels`, the crops are of held-out people."""

    def __init__(self, reference: Floats, labels: Labels | None) -> None:
        self.reference = reference
        self.labels = labels
        self.scores = None if labels is None else all_pairs(reference, labels)

    def cosines(self, embeddings: Floats) -> Figures:
        cosines = (embeddings * self.reference[: len(embeddings)]).sum(1)
        return {
            "crops": len(cosines),
            "mean_cosine": round(float(cosines.mean()), 6),
            "min_cosine": round(float(cosines.min()), 6),
        }

    def measure(self, embeddings: Floats) -> Figures:
        found = self.cosines(embeddings)
        if self.scores is None or self.labels is None:
            return found
        scores = all_pairs(embeddings, self.labels)
        for far in _JUDGED_FARS:
            if (exact := self.scores.threshold(far)) and (own := scores.threshold(far)):
                # Both are resampled with the same people, so what they share cancels.
                low, high = interval(100 * (self.scores.resampled(far)[1] - scores.resampled(far)[1]))
                found["tar"] = TarFigures(
                    far=far,
                    float=round(100 * exact.tar, 2),
                    file=round(100 * own.tar, 2),
                    loss=round(100 * (exact.tar - own.tar), 2),
                    loss_low=round(low, 2),
                    loss_high=round(high, 2),
                )
                break
        return found


def chance_fault(judge: Judge) -> str | None:
    """Whether the float model is worth no threshold at all."""
    if judge.scores and len(judge.scores.genuine) and (error := judge.scores.equal_error()) > CHANCE_EER:
        return f"hardly tells the held-out people apart (EER {error:.0%}, where chance is 50%)"
    if np.linalg.norm(judge.reference.mean(0)) ** 2 > _COLLAPSED:
        return "gives nearly the same embedding for every face"
    return None


def float_fault(found: Figures) -> str | None:
    if found["min_cosine"] >= FLOAT_COSINE:
        return None
    return f"cosine {found['min_cosine']:.5f} to PyTorch is under {FLOAT_COSINE}, so the conversion itself is wrong"


def simulation_fault(embeddings: Floats, simulated: Floats) -> str | None:
    cosine = float((embeddings * simulated).sum(1).mean())
    if cosine >= SIMULATED_COSINE:
        return None
    return f"cosine {cosine:.4f} to the calibrated model is under {SIMULATED_COSINE}, so the conversion itself is wrong"


def int8_fault(found: Figures, budget: Budget) -> str | None:
    if not np.greater_equal(found["mean_cosine"], budget.cosine):
        return f"mean cosine {found['mean_cosine']:.4f} to float is under min_cosine={budget.cosine}"
    if (tar := found.get("tar")) and tar["loss_low"] > budget.tar:
        loss = f"{tar['loss_low']} to {tar['loss_high']} points"
        return f"TAR at FAR {tar['far']:.0e} falls by {loss}, past max_tar_loss={budget.tar}"
    if tar and tar["loss"] > budget.measured_tar:
        return f"TAR at FAR {tar['far']:.0e} falls by {tar['loss']} points, and may fall by {budget.measured_tar}"
    return None
