"""Thresholds at a few false-accept rates, and between and beyond them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from facelet.runtime.errors import require


@dataclass(frozen=True)
class Threshold:
    """Scores at or above `cosine` are to accept a share `far` of strangers."""

    far: float
    cosine: float
    tar: float | None
    """The share of the held-out genuine pairs that it accepted, if there were any."""
    impostors: int
    """How many held-out pairs it was fitted on."""
    interval: tuple[float, ...] = ()
    """Where the threshold would lie for other people like them, with 95% confidence."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["far"], stored["cosine"], stored["tar"], stored["impostors"], tuple(stored["interval"]))


def slope_beyond(thresholds: Sequence[Threshold]) -> float:
    """How much the threshold rises for each decade below the fitted rates."""
    last = thresholds[-1].cosine
    return last - thresholds[-2].cosine if len(thresholds) > 1 else (1 - last) / 4


def threshold_at(thresholds: Sequence[Threshold], far: float) -> float:
    """Linear in the logarithm of the rate. Below the fitted rates it is an extrapolation."""
    require(0 < far < 1, f"a false-accept rate is between 0 and 1, not {far:g}")
    decade = -np.log10(far)
    decades = -np.log10([each.far for each in thresholds])
    cosines = [each.cosine for each in thresholds]
    beyond = slope_beyond(thresholds) * max(0, decade - decades[-1])
    return float(min(np.interp(decade, decades, cosines) + beyond, (1 + cosines[-1]) / 2))
