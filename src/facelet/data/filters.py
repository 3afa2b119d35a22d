"""Blur, sharpening and distance as matrices, so that one batched product gives each image its own filter."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from facelet.runtime.images import CROP

Matrix = NDArray[np.floating]


def _gaussian(size: int, sigma: float) -> Matrix:
    offsets = np.arange(size)[:, None] - np.arange(size)
    weights: Matrix = np.exp(-0.5 * (offsets / (sigma * size / CROP)) ** 2)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _stack(pairs: list[tuple[Matrix, Matrix]]) -> Tensor:
    return torch.tensor(np.array(pairs), dtype=torch.float32)


def blur_filters(size: int) -> Tensor:
    """Pairs of vertical and horizontal filters: defocus, motion along each axis, and a camera's sharpening."""
    same, pairs = np.eye(size), []
    for amount in np.linspace(0.2, 1, 8):
        soft = _gaussian(size, 2.2 * amount)
        streak = _gaussian(size, 3.5 * amount)
        sharp = same + 1.2 * amount * (same - _gaussian(size, 1.0))
        pairs += [(soft, soft), (soft, soft), (streak, same), (same, streak), (sharp, sharp), (sharp, sharp)]
    return _stack(pairs)


def distance_filters(size: int, smallest: int) -> Tensor:
    """Shrink by area to as few as `smallest` pixels, then enlarge again. Sizes are spread evenly in ratio."""
    pairs: list[tuple[Matrix, Matrix]] = []
    for pixels in np.geomspace(smallest, max(smallest, CROP * 0.45), 32).round().astype(int):
        down = cv2.resize(np.eye(size, dtype=np.float32), (size, pixels), interpolation=cv2.INTER_AREA)
        both = np.asarray(cv2.resize(down, (size, size), interpolation=cv2.INTER_LINEAR), np.float32)
        pairs.append((both, both))
    return _stack(pairs)


def smooth_basis(size: int, knots: int) -> Tensor:
    """`basis @ values @ basis.T` spreads a `knots` square of values smoothly over the picture."""
    basis = cv2.resize(np.eye(knots, dtype=np.float32), (knots, size), interpolation=cv2.INTER_CUBIC)
    return torch.from_numpy(basis)
