"""Photos to a pack."""

import json
from pathlib import Path

import numpy as np
import psutil

from facelet.data.pack import CROP_BYTES, CROP_SHAPE, FORMAT, INDEX, Pack
from facelet.data.parallel import in_parallel
from facelet.data.sources import Source
from facelet.runtime.errors import require
from facelet.runtime.files import atomic
from facelet.runtime.images import decode


def _crop(files: list[bytes]) -> list[bytes]:
    crops = [decode(file) for file in files]
    require(all(crop.shape == CROP_SHAPE for crop in crops), "not 112x112")
    return [crop.tobytes() for crop in crops]


def prepare(source: Source, out: Path, *, synthetic: bool = False) -> Pack:
    keys = list(source.people)
    require(len(keys) * CROP_BYTES < psutil.virtual_memory().total / 2, "too large")
    people, labels = np.unique(list(source.people.values()), return_inverse=True)
    starts = range(0, len(keys), 256)
    with atomic(out) as work:
        work.mkdir()
        with (work / "crops.bin").open("wb") as file:
            chunks = ([source.store.read(key) for key in keys[i : i + 256]] for i in starts)
            for crops in in_parallel(_crop, chunks, len(starts), "Preparing"):
                file.writelines(crops)
        index = np.empty(len(keys), INDEX)
        index["label"], index["end"] = labels, CROP_BYTES * np.arange(1, len(keys) + 1)
        np.save(work / "index.npy", index)
        (work / "keys.json").write_text(json.dumps(keys))
        described = {"format": FORMAT, "people": people.tolist(), "fingerprint": source.fingerprint}
        (work / "pack.json").write_text(json.dumps(described | {"storage": "decoded", "synthetic": synthetic}))
    return Pack(out)
