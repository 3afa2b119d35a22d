"""How crowded an embedding's part of the space is, and what that adds to its threshold.

An embedder spreads out the kinds of face that it trained on, and packs the others together: children, masks, a face
upside down. Strangers score high there, so one threshold cannot hold for everyone.
"""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facelet.runtime.thresholds import Threshold

COVERS = ("masked", "sunglasses")
"""A covered face is hardly more like an open one. Two that are covered alike are much more like each other."""

_BOTH_COVERED = 0.3  # what that adds to their threshold
COVER_SCALE = _BOTH_COVERED**0.5 / 2


def _packed(values: ArrayLike, dtype: str) -> str:
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def _unpacked(text: str, dtype: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype).astype(np.float32)


@dataclass(frozen=True)
class CrowdingNet:
    """`relu(embedding @ hidden_weight + hidden_bias) ** 2 @ output_weight + output_bias`. Arrays are base64 text."""

    hidden_weight: str
    """int8, (D, H), row by row."""
    hidden_bias: str
    """Little-endian float32, (H,)."""
    output_weight: str
    """The same, (H, 3)."""
    output_bias: str
    """The same, (3,)."""

    @classmethod
    def from_floats(
        cls,
        hidden_weight: NDArray[Any],
        hidden_bias: NDArray[Any],
        output_weight: NDArray[Any],
        output_bias: NDArray[Any],
    ) -> Self:
        # Each hidden unit's int8 step moves through the squared ReLU into its output weight.
        step = np.maximum(np.abs(hidden_weight).max(0), 1e-6) / 127
        return cls(
            _packed(np.rint(hidden_weight / step), "i1"),
            _packed(hidden_bias / step, "<f4"),
            _packed(output_weight * step[:, None] ** 2, "<f4"),
            _packed(output_bias, "<f4"),
        )

    @cached_property
    def arrays(self) -> tuple[NDArray[np.float32], ...]:
        hidden_bias = _unpacked(self.hidden_bias, "<f4")
        output_bias = _unpacked(self.output_bias, "<f4")
        hidden_weight = _unpacked(self.hidden_weight, "i1").reshape(-1, len(hidden_bias))
        output_weight = _unpacked(self.output_weight, "<f4").reshape(len(hidden_bias), 1 + len(COVERS))
        return hidden_weight, hidden_bias, output_weight, output_bias

    def __call__(self, embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
        """embeddings: (..., D), unit rows.

        Gives (..., 3): the cosine at which each would meet its nearest strangers, then a logit for each of `COVERS`.
        """
        hidden_weight, hidden_bias, output_weight, output_bias = self.arrays
        hidden = np.maximum(embeddings @ hidden_weight + hidden_bias, 0)
        outputs: NDArray[np.float32] = (hidden * hidden) @ output_weight + output_bias
        return outputs


@dataclass(frozen=True)
class Crowding:
    net: CrowdingNet
    usual: float
    """Crowding up to this costs nothing."""
    gain: float
    """How much a face's threshold rises with its crowding beyond that."""
    thresholds: tuple[Threshold, ...] = ()
    """For the score of a pair: its cosine less its `surcharge`."""
    median: float = 0.0
    """Of the scores of strangers."""
    least: float = 0.0
    """The least surcharge. At FAR 1e-3, it keeps every pair's threshold at or above that of the plain cosine."""

    def surcharge(self, first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
        """first, second: (..., 3), two faces' `traits`. Gives (...): what they add to their pair's threshold."""
        added = first[..., 0] + second[..., 0]
        for cover in range(1, 1 + len(COVERS)):
            added = added + first[..., cover] * second[..., cover]
        return np.maximum(added, self.least)

    def traits(self, embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
        """embeddings: (..., D). Gives (..., 3): each face's margin, then how surely it has each of `COVERS`."""
        outputs = self.net(embeddings)
        traits: NDArray[np.float32] = (1 + np.tanh(outputs / 2)) * COVER_SCALE  # a sigmoid, scaled
        traits[..., 0] = self.gain * np.maximum(outputs[..., 0] - self.usual, 0)
        return traits

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        thresholds = tuple(map(Threshold.from_dict, stored["thresholds"]))
        usual, gain, median, least = (float(stored[name]) for name in ("usual", "gain", "median", "least"))
        return cls(CrowdingNet(**stored["net"]), usual, gain, thresholds, median, least)
