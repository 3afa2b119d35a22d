"""A model's embeddings, each computed once."""

import contextlib
import hashlib
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from facelet.data.faces import Faces
from facelet.data.pack import Indices
from facelet.data.parallel import tracked
from facelet.data.stores import digest
from facelet.evaluation.models import Model
from facelet.runtime.embedder import unit
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.files import atomic, cache_folder
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.metadata import self_test_input
from facelet.runtime.probe import machine

_CHUNK = 256


class Embeddings:
    """Raw outputs are remembered by a hash of the crop, so suites and splits that share a picture share the work."""

    def __init__(self, model: Model, *, mirror: bool = False) -> None:
        self.model = model
        self.mirror = mirror
        self._known: dict[bytes, Floats] = {}
        self._stored = 0

    def _raw(self, crops: Pixels) -> Floats:
        keys = [hashlib.sha256(crop).digest()[:16] for crop in np.ascontiguousarray(crops)]
        new = {key: place for place, key in enumerate(keys) if key not in self._known}
        if new:
            raw = self.model.raw(crops if len(new) == len(keys) else crops[list(new.values())])
            require(np.isfinite(raw).all(), f"{self.model.label} gives embeddings that are not finite")
            self._known.update(zip(new, raw, strict=True))
        return np.stack([self._known[key] for key in keys])

    def of_crops(self, crops: Pixels) -> Floats:
        """crops: (N, 112, 112, 3). Gives (N, D), unit rows."""
        raw = self._raw(crops)
        if self.mirror:  # added before normalising, as the papers do
            raw = raw + self._raw(np.ascontiguousarray(crops[:, :, ::-1]))
        return unit(raw)

    def of(
        self, faces: Faces, indices: Indices | None = None, change: Callable[[Pixels], Pixels] | None = None
    ) -> Floats:
        """(N, D), for the faces at `indices` or for all. `change` is done to the crops first."""
        distinct, places = np.unique(np.arange(len(faces)) if indices is None else indices, return_inverse=True)
        chunks = np.split(distinct, range(_CHUNK, len(distinct), _CHUNK))
        batches = (faces.take(chunk) for chunk in tracked(chunks, len(chunks), self.model.label))
        return np.concatenate([self.of_crops(change(crops) if change else crops) for crops in batches])[places]

    @property
    def _path(self) -> Path:
        facts = self.model.facts
        identity = [facts.sha256, facts.preprocessing, self.model.engine, machine()["features"]]
        if facts.format == "pytorch":  # a checkpoint is only half of its model, and the code may have changed
            identity.append(self.model.raw(self_test_input(CROP)).round(3).tolist())
        return cache_folder() / "embeddings" / f"{digest(identity)[:16]}.npz"

    def load(self) -> None:
        """Take up what earlier runs of this file computed, in this engine and on this kind of CPU."""
        with contextlib.suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), np.load(self._path) as stored:
            self._known.update(zip(map(bytes, stored["keys"]), stored["raw"], strict=True))
        self._stored = len(self._known)

    def save(self) -> None:
        if len(self._known) > self._stored:
            with atomic(self._path) as partial:
                keys = np.frombuffer(b"".join(self._known), np.uint8).reshape(-1, 16)
                np.savez(partial, keys=keys, raw=np.stack(list(self._known.values())))
