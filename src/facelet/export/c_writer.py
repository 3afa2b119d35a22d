"""An int8 TFLite file as C source for a microcontroller: the model, the kit around it, and the kit's check."""

import re
from pathlib import Path

import numpy as np
from jinja2 import StrictUndefined, Template

from facelet.device.footprint import footprint, operators
from facelet.export.c_kit import check_vectors, int8_output, kit_constants, numbers
from facelet.export.tflite_writer import without_metadata
from facelet.runtime.embedder import SELF_TEST_COSINE, Embedder
from facelet.runtime.engines import TfliteEngine
from facelet.runtime.images import CROP
from facelet.runtime.metadata import self_test_input

_SOURCES = Path(__file__).with_name("c")
_COPIED = ("facelet_kit.h", "facelet_kit.c", "facelet_check.c")
_GENERATED = ("facelet_constants.h", "facelet_constants.c", "facelet_vectors.h")


def c_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9]", "_", name).lower()
    taken = re.match(r"[\d_]|facelet(_kit|_check|_constants|_vectors)?$", plain)
    return f"model_{plain}" if taken else plain


def c_files(name: str) -> list[str]:
    """The model's own two come first."""
    return [f"{c_name(name)}.h", f"{c_name(name)}.c", "Makefile", *_COPIED, *_GENERATED]


def write_c(path: Path) -> dict[str, str]:
    """The text of each of `c_files`."""
    embedder = Embedder(path)
    assert embedder.metadata and isinstance(embedder.engine, TfliteEngine)
    content = without_metadata(path.read_bytes())  # the kit has what it said, in less room
    name = c_name(embedder.metadata.name)
    fields = {
        "name": name,
        "NAME": name.upper(),
        "shape": embedder.shape,
        "step": CROP // embedder.shape.side or 1,
        "outputs": embedder.dimensions,
        "zero_point": embedder.engine.output["quantization"][1],
        "thresholds": [(f"1E{round(-np.log10(t.far))}", t.cosine) for t in embedder.metadata.thresholds],
        "length": len(content),
        "needs": footprint(content),
        "ops": [op.title().replace("_", "") for op in dict.fromkeys(operators(content))],
        "model": numbers(np.frombuffer(content, np.uint8)),
        "expected": numbers(int8_output(embedder, self_test_input(embedder.shape))),
        "cosine": SELF_TEST_COSINE["int8"],
    }
    texts = [
        Template(
            (_SOURCES / f"{template}.jinja").read_text(), keep_trailing_newline=True, undefined=StrictUndefined
        ).render(fields)
        for template in ("model.h", "model.c", "Makefile")
    ]
    texts += [(_SOURCES / file).read_text() for file in _COPIED]
    texts += [*kit_constants(embedder), check_vectors(embedder)]
    return dict(zip(c_files(embedder.metadata.name), texts, strict=True))
