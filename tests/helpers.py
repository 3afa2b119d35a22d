"""Small things that many tests use."""

import io
import os
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from facelet.data.synthetic import draw_face

ROOT = Path(__file__).parents[1]
ZOO = sorted(path.parent for path in ROOT.glob("zoo/*/weights.safetensors"))
TINY = ["backbone=faceletnet", "backbone.width=0.25", "backbone.depth=0.25", "backbone.embedding=32", "size=56"]
QUICK = [*TINY, "data=synthetic", "data.synthetic=20", "batch=16", "trainer.accelerator=cpu", "trainer.checks=1"]
MAGIC = struct.pack("<I", 0xCED7230A)


def real(variable, name):
    """A file of real data, or a skip."""
    path = Path(os.environ.get(variable, "/missing"), name)
    if not path.exists():
        pytest.skip(f"needs {name} in {variable}")
    return path


def sample(name):
    return real("FACELET_SAMPLES", name)


def needs_detector():
    real("FACELET_MODELS", "face_detection_yunet_2023mar.onnx")


def encoded(pixels, kind="PNG", **options):
    content = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(content, kind, **options)
    return content.getvalue()


def drawn(count):
    return np.stack([draw_face(person, 0) for person in range(count)])


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def people_files(people=("ann", "bo", "cy"), pictures=2):
    return {f"{name}/{i}.png": encoded(draw_face(n, i)) for n, name in enumerate(people) for i in range(pictures)}


def flat_files(count):
    return {f"{person:03}.png": encoded(draw_face(person, 0)) for person in range(count)}


def record(label, payload=b"", ids=(0, 0)):
    """One RecordIO record, split wherever the magic number is 4-aligned in its data."""
    labels = list(label) if isinstance(label, tuple) else []
    data = struct.pack(f"<IfQQ{len(labels)}f", len(labels), 0 if labels else label, *ids, *labels) + payload
    cuts = [at for at in range(0, len(data) - 3, 4) if data[at : at + 4] == MAGIC]
    pieces = [data[start:end] for start, end in zip([0, *(at + 4 for at in cuts)], [*cuts, len(data)], strict=True)]
    flags = [0] if len(pieces) == 1 else [1, *[2] * (len(pieces) - 2), 3]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(piece)) + piece + bytes(-len(piece) % 4)
        for flag, piece in zip(flags, pieces, strict=True)
    )


def write_recordio(folder, records):
    offsets = np.cumsum([0, *map(len, records.values())])
    index = "".join(f"{key}\t{offset}\n" for key, offset in zip(records, offsets, strict=False))
    return write_files(folder, {"train.rec": b"".join(records.values()), "train.idx": index}) / "train.rec"


def largest_pair_product(model):
    """The most that x86 can be made to add in 16 bits, which it does for neighbours in a dense kernel's HWC order."""
    kernels = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer if len(tensor.dims) == 4]
    assert {kernel.dtype for kernel in kernels} == {np.dtype(np.int8)}
    rows = [
        kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1).astype(int) for kernel in kernels if kernel.shape[1] > 1
    ]
    return 255 * max(np.abs(row[:, :-1:2] + row[:, 1::2]).max() for row in rows)
