"""Read any face embedder's input and outputs. Everything that opens a model file does it through these."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.shapes import InputShape

EMBEDDING_LENGTHS = range(16, 4097)
"""A shorter output is a score, a pose or landmarks. A longer one is a classifier's or a feature map."""


@dataclass(frozen=True)
class Preprocessing:
    """What a third party's file wants done first: `(pixel - mean) / std`, with channels in its own order."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    size: str | None = field(default=None, repr=False)
    """The input's size, such as "160" or "112x96", if the file leaves it open. By default 112."""
    output: str | None = field(default=None, repr=False)
    """The name of the embedding, if several outputs could be it."""

    def __post_init__(self) -> None:
        require({len(self.mean), len(self.std)} <= {1, 3}, "mean and std need one or three values")
        require(
            all(self.std) and np.isfinite([*self.mean, *self.std]).all(),
            "mean and std must be finite, and std not zero",
        )

    def check(self, shape: InputShape) -> None:
        fits = shape.channels == 3 or len(self.mean) == len(self.std) == 1
        require(fits, "the model takes one channel, so mean and std need one value each")

    def __call__(self, crops: Pixels) -> NDArray[np.float32]:
        """crops: (N, H, W, C)."""
        pixels = (crops[..., ::-1] if self.bgr else crops).astype(np.float32)
        rows = pixels.reshape(-1, pixels.shape[2] * pixels.shape[3])  # NumPy broadcasts slowly over a short axis
        rows -= np.resize(np.array(self.mean, np.float32), rows.shape[1])
        rows /= np.resize(np.array(self.std, np.float32), rows.shape[1])
        return rows.reshape(pixels.shape)


class InputLayout(NamedTuple):
    shape: InputShape
    planar: bool
    """NCHW, and not NHWC."""
    batch: int | None
    """None if any number of images will do."""

    def arrange(self, images: NDArray[Any]) -> NDArray[Any]:
        """images: (N, H, W, C). A fixed batch is filled up with copies."""
        if self.batch and len(images) < self.batch:
            images = np.resize(images, (self.batch, *self.shape))
        return images.transpose(0, 3, 1, 2) if self.planar else images


def input_layout(inputs: Sequence[Sequence[object]], size: str | None = None) -> InputLayout:
    """`inputs` has the dimensions of each of a model's inputs. A symbolic one is anything but a positive number."""
    require(len(inputs) == 1, f"it takes {len(inputs)} inputs, and an embedder takes one picture")
    match [each if isinstance(each, int) and each > 0 else None for each in inputs[0]]:
        case [batch, 1 | 3 as channels, height, width]:
            planar = True
        case [batch, height, width, 1 | 3 as channels]:
            planar = False
        case _:
            raise FaceletError(f"its input has shape {list(inputs[0])}, not that of an RGB or grey picture")
    stated = InputShape.of(size or CROP)
    shape = InputShape(height or stated.height, width or stated.width, channels)
    require(size is None or shape.size == stated.size, f"it takes size={shape.size}, not size={size}")
    return InputLayout(shape, planar, batch)


def embedding_output(outputs: Mapping[str, Sequence[int]], images: int, stated: str | None = None) -> str:
    """The name of the embedding among the `outputs`, which are the shapes that a batch of `images` gave."""
    lengths = {name: math.prod(shape) // images for name, shape in outputs.items()}
    listed = ", ".join(f"{name} ({length:,} value{'s' * (length != 1)})" for name, length in lengths.items())
    if stated is not None:
        require(stated in lengths, f"output={stated} is not one of {listed}")
        require(lengths[stated] > 1, f"output={stated} is not a vector, so it cannot be an embedding")
        return stated
    vectors = [name for name, shape in outputs.items() if lengths[name] in shape or len(outputs) == 1]
    candidates = [name for name in vectors if lengths[name] in EMBEDDING_LENGTHS]
    fault = "several outputs could be the embedding" if candidates else "no output looks like an embedding"
    require(len(candidates) == 1, f"{fault}: give output=NAME, from {listed}")
    return candidates[0]
