"""InsightFace's verification packs (`lfw.bin` and its like). They are pickles, and none of their code is run."""

import pickle
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from facelet.data.sources import Source
from facelet.data.stores import digest, file_stamp
from facelet.runtime.errors import FaceletError, first_line, require

MAX_BYTES = 4 * 2**30


class _Bytes:
    """Stands in for a NumPy array of uint8 or bool, so that not even NumPy builds anything on the file's word."""

    def __init__(self, content: Any = b"", *_: Any) -> None:
        self.content = content

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.content = state[-1]


class _Dtype:
    def __init__(self, code: str | bytes, *_: Any) -> None:
        require(code in ("u1", "b1", b"u1", b"b1"), f"it holds an array of type {code!r}")

    def __setstate__(self, state: Any) -> None:
        """One-byte types have nothing more to know."""


_ALLOWED: dict[str, Any] = {
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "numpy.ndarray": b"",
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _Bytes,
    "numpy.core.numeric._frombuffer": _Bytes,
    "numpy.core.multiarray.scalar": lambda _, content: content[0],
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        require(known in _ALLOWED, f"it asks to run {module}.{name}")
        return _ALLOWED[known]


def _content(item: Any) -> bytes:
    return memoryview(item.content if isinstance(item, _Bytes) else item).tobytes()


class VerificationPack(Source):
    """Pair i is images 2i and 2i + 1. Nobody is named, so each image counts as a person of its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp = digest(file_stamp(path))
        require(
            path.stat().st_size <= MAX_BYTES,
            f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a verification pack",
        )
        try:
            with path.open("rb") as file:
                images, same = _Unpickler(file, encoding="bytes").load()
            self.images = [_content(image) for image in images]
            self.same = np.array(
                [bool(flag) for flag in (_content(same) if isinstance(same, _Bytes) else same)], np.bool_
            )
        except Exception as error:  # a damaged pickle can raise anything
            raise FaceletError(f"{path} is not a verification pack: {first_line(error)}") from None
        require(
            0 < len(self.images) == 2 * len(self.same),
            f"{path} has {len(self.images)} images for {len(self.same)} pairs",
        )

    @cached_property
    def owners(self) -> list[str]:
        return [self.key(row) for row in range(len(self.images))]

    def key(self, row: int) -> str:
        return f"image {row}"

    def read(self, row: int) -> bytes:
        return self.images[row]
