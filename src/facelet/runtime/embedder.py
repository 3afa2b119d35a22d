"""Aligned crops in, unit vectors out."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facelet.runtime.engines import Floats, external_weights, open_engine
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.files import StrPath, bundled, sha256
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.lookup import model_file
from facelet.runtime.matching import Matcher
from facelet.runtime.metadata import OUTPUT, Metadata, self_test_input
from facelet.runtime.shapes import fit
from facelet.runtime.signature import Preprocessing, embedding_output

# int8 kernels round a step apart from one CPU to the next, and that grows through the layers: on the zoo, to a
# cosine of about 0.98 for this input. Wrong pixels or kernels are off by far more.
SELF_TEST_COSINE = {"float": 0.9999, "int8": 0.9}
PACKAGED = "facelet_s"

_FEWEST_LEVELS = 32


def unit(vectors: ArrayLike) -> Floats:
    """Rows scaled to length one. A zero row stays zero, and so matches nothing."""
    rows = np.asarray(vectors, np.float32)
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), np.float32(1e-12))
    return scaled


class Embedder:
    """A TFLite or ONNX face embedder. Use one instance a thread.

    `path` is a file, an export folder or a zoo name. With none, it is the packaged model.
    A file that facelet exported describes itself and must pass its self-test. Any other needs `preprocessing`.
    """

    def __init__(
        self, path: StrPath | None = None, *, threads: int = 1, preprocessing: Preprocessing | None = None
    ) -> None:
        self.path = path = model_file(bundled("zoo") / PACKAGED if path is None else path)
        self.engine = open_engine(self.path, threads, preprocessing.size if preprocessing else None)
        self.shape = self.engine.layout.shape
        self.size = self.shape.size
        """The input's side, or its height and width as "112x96"."""
        self.preprocessing = preprocessing
        self.metadata = Metadata.from_json(self.engine.metadata, path) if self.engine.metadata else None
        require(
            self.metadata or preprocessing,
            f"{path} was not exported by facelet, so its preprocessing (mean, std, bgr) must be stated: "
            "for raw RGB pixels, give mean=0 std=1",
        )
        require(not (self.metadata and preprocessing), f"{path} takes raw pixels: leave out the preprocessing")
        self.output = OUTPUT
        """The name of the embedding among the file's outputs."""
        if preprocessing:
            self._adapt(preprocessing)
        output = self._run(self_test_input(self.shape))[0]
        self.dimensions = len(output)
        if self.metadata:
            self._check_self_test(self.metadata, output)

    def _adapt(self, stated: Preprocessing) -> None:
        """To a third party's file."""
        try:
            stated.check(self.shape)
            shapes = self.engine.output_shapes()
            self.output = embedding_output(shapes, self.engine.batch, stated.output)
            self.engine.select_output(self.output)
            black_and_white = np.array([0, 255], np.uint8).repeat(self.shape.channels).reshape(2, 1, 1, -1)
            span = np.ptp(self.engine.prepare(stated(np.resize(black_and_white, (1, *self.shape)))).astype(float))
        except Exception as error:  # the engines' exceptions share no base class
            raise FaceletError(f"{self.path}: {first_line(error)}") from None
        require(
            self.engine.dtype.kind == "f" or span >= _FEWEST_LEVELS,
            f"{self.path} takes {self.engine.dtype}, and this mean and std leave it {span + 1:.0f} levels of 256: "
            "for raw pixels, give std=1 and no mean",
        )

    @cached_property
    def space(self) -> str:
        """Names the weights that made an embedding. All files of one checkpoint share it."""
        return self.metadata.weights if self.metadata else self.sha256

    def serves(self, space: str) -> bool:
        """Whether its embeddings can be matched against those of `space`: its own, or a predecessor's."""
        predecessors = self.metadata.predecessors if self.metadata else ()
        return space in (self.space, *(earlier.weights for earlier in predecessors))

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
        """Unit float32 rows for aligned uint8 NHWC crops, RGB or grey, at the model's size or at 112."""
        return unit(self.raw(crops))

    def raw(self, crops: ArrayLike) -> Floats:
        """As `embed`, but the model's own output, before L2 normalisation."""
        pixels = np.asarray(crops)
        if pixels.shape[:1] == (0,):
            return np.empty((0, self.dimensions), np.float32)
        require(pixels.dtype == np.uint8, f"crops must be uint8 pixels (0..255), not {pixels.dtype}")
        height, width, channels = self.shape
        if pixels.shape[1:3] == (CROP, CROP):
            height = width = CROP
        if channels == 1 and pixels.ndim == 3:
            pixels = pixels[..., None]
        require(
            pixels.shape[1:] in ((height, width, 3), (height, width, channels)),
            f"crops must have shape (N, {height}, {width}, {channels}), not {np.shape(crops)}",
        )
        step = self.engine.batch
        return np.concatenate([self._run(pixels[i : i + step]) for i in range(0, len(pixels), step)])

    def timed_call(self) -> Callable[[], Floats]:
        """The engine's own work for one crop, which is what latency figures time."""
        return partial(self.engine.invoke, self.input_tensor(self_test_input(self.shape)))

    def input_tensor(self, crops: Pixels) -> NDArray[Any]:
        """What the engine is given for these crops."""
        crops = fit(crops, self.shape)
        return self.engine.prepare(self.preprocessing(crops) if self.preprocessing else crops)

    def _run(self, crops: Pixels) -> Floats:
        return self.engine.invoke(self.input_tensor(crops))[: len(crops)]

    def _check_self_test(self, metadata: Metadata, output: Floats) -> None:
        expected = metadata.self_test
        cosine = float(unit(output) @ unit(expected)) if len(expected) == len(output) else 0.0
        require(
            cosine >= SELF_TEST_COSINE.get(metadata.precision, 1.0),
            f"{self.path} fails its self-test in {self.engine.name} (cosine {cosine:.4f} to the stored output): "
            "the file is damaged, or this engine computes it wrongly",
        )
