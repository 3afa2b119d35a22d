"""Aligned crops in, unit vectors out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facelet.runtime.engines import Floats, external_weights, open_engine
from facelet.runtime.errors import require
from facelet.runtime.files import StrPath, bundled, sha256
from facelet.runtime.images import CROP, Pixels, shrink
from facelet.runtime.matching import Matcher
from facelet.runtime.metadata import Metadata, self_test_input

# int8 kernels round a step apart from one CPU to the next, and that grows through the layers: on the zoo, to a
# cosine of about 0.98 for this input. Wrong pixels or kernels are off by far more.
SELF_TEST_COSINE = {"float": 0.9999, "int8": 0.9}
PACKAGED = "facelet_s/facelet_s.int8.onnx"


@dataclass(frozen=True)
class Preprocessing:
    """What a third party's file wants done first: `(pixel - mean) / std`, with channels in its own order."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def __post_init__(self) -> None:
        require({len(self.mean), len(self.std)} <= {1, 3}, "mean and std need one or three values")
        require(
            all(self.std) and np.isfinite([*self.mean, *self.std]).all(),
            "mean and std must be finite, and std not zero",
        )

    def __call__(self, crops: Pixels) -> Floats:
        pixels = (crops[..., ::-1] if self.bgr else crops).astype(np.float32)
        rows = pixels.reshape(-1, 3 * pixels.shape[2])  # NumPy broadcasts slowly over an axis of three
        rows -= np.resize(np.array(self.mean, np.float32), rows.shape[1])
        rows /= np.resize(np.array(self.std, np.float32), rows.shape[1])
        return rows.reshape(pixels.shape)


def unit(vectors: ArrayLike) -> Floats:
    """Rows scaled to length one. A zero row stays zero, and so matches nothing."""
    rows = np.asarray(vectors, np.float32)
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), np.float32(1e-12))
    return scaled


class Embedder:
    """A TFLite or ONNX face embedder. Use one instance a thread.

    With no path, it is the packaged model.
    A file that facelet exported describes itself and must pass its self-test. Any other needs `preprocessing`.
    """

    def __init__(
        self, path: StrPath | None = None, *, threads: int = 1, preprocessing: Preprocessing | None = None
    ) -> None:
        self.path = path = bundled("zoo") / PACKAGED if path is None else Path(path)
        self.engine = open_engine(self.path, threads)
        self.size = self.engine.size
        self.preprocessing = preprocessing
        self.metadata = Metadata.from_json(self.engine.metadata, path) if self.engine.metadata else None
        require(
            self.metadata or preprocessing,
            f"{path} was not exported by facelet, so its preprocessing (mean, std, bgr) must be stated",
        )
        require(not (self.metadata and preprocessing), f"{path} takes raw pixels: leave out the preprocessing")
        output = self._run(self_test_input(self.size))[0]
        self.dimensions = len(output)
        if self.metadata:
            self._check_self_test(self.metadata, output)

    @cached_property
    def space(self) -> str:
        """Embeddings can be compared only if this is equal. All files of one checkpoint share it."""
        return self.metadata.weights if self.metadata else self.sha256

    @cached_property
    def sha256(self) -> str:
        """Of the file, and of any that hold its weights."""
        return sha256(self.path, *external_weights(self.path))

    @cached_property
    def matcher(self) -> Matcher:
        """What decides whether two of this model's embeddings are one person."""
        require(self.metadata, f"{self.path} carries no thresholds: give a cosine")
        assert self.metadata
        require(
            self.metadata.thresholds,
            f"{self.path} has no thresholds: fit them with facelet export checkpoint={self.path.parent} dev=PATH",
        )
        return Matcher(self.metadata.thresholds, self.metadata.crowding)

    def embed(self, crops: ArrayLike) -> Floats:
        """Unit float32 rows for aligned uint8 NHWC RGB crops, at the model's size or at 112."""
        return unit(self.raw(crops))

    def raw(self, crops: ArrayLike) -> Floats:
        """As `embed`, but the model's own output, before L2 normalisation."""
        pixels = np.asarray(crops)
        if pixels.shape[:1] == (0,):
            return np.empty((0, self.dimensions), np.float32)
        require(pixels.dtype == np.uint8, f"crops must be uint8 pixels (0..255), not {pixels.dtype}")
        side = CROP if self.size < CROP and pixels.shape[1:2] == (CROP,) else self.size
        require(
            pixels.shape[1:] == (side, side, 3), f"crops must have shape (N, {side}, {side}, 3), not {pixels.shape}"
        )
        step = self.engine.batch
        return np.concatenate([self._run(pixels[i : i + step]) for i in range(0, len(pixels), step)])

    def timed_call(self) -> Callable[[], Floats]:
        """The engine's own work for one crop, which is what latency figures time."""
        return partial(self.engine.invoke, self.input_tensor(self_test_input(self.size)))

    def input_tensor(self, crops: Pixels) -> NDArray[Any]:
        """What the engine is given for these crops."""
        crops = shrink(crops, self.size)
        return self.engine.prepare(self.preprocessing(crops) if self.preprocessing else crops)

    def _run(self, crops: Pixels) -> Floats:
        return self.engine.invoke(self.input_tensor(crops))

    def _check_self_test(self, metadata: Metadata, output: Floats) -> None:
        expected = metadata.self_test
        cosine = float(unit(output) @ unit(expected)) if len(expected) == len(output) else 0.0
        require(
            cosine >= SELF_TEST_COSINE.get(metadata.precision, 1.0),
            f"{self.path} fails its self-test in {self.engine.name} (cosine {cosine:.4f} to the stored output): "
            "the file is damaged, or this engine computes it wrongly",
        )
