"""The C kit's constants and test vectors. The Python runtime gives both, so that it stays the reference."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from facelet.data.synthetic import draw_face
from facelet.runtime import matching
from facelet.runtime.alignment import align
from facelet.runtime.crowding import COVER_SCALE, COVERS
from facelet.runtime.embedder import Embedder, unit
from facelet.runtime.engines import TfliteEngine
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.metadata import TEMPLATE, self_test_input
from facelet.runtime.recognizer import Recognizer
from facelet.runtime.shapes import InputShape
from facelet.runtime.thresholds import slope_beyond

_C_TYPES = {"int8": "int8_t", "uint8": "uint8_t", "int32": "int", "float32": "float", "float64": "double"}
_BYTE_WORDS = np.array([str(byte) for byte in range(256)], object)
_PICTURE = InputShape(120, 128)
_MIDDLE = (CROP - 1) / 2
_PEOPLE = 12


def _literal(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:#.9g}f"


def numbers(values: ArrayLike) -> str:
    """The inside of a C array."""
    array = np.asarray(values).ravel()
    if array.dtype == np.uint8:  # a model has millions
        words = _BYTE_WORDS[array].tolist()
    else:
        words = list(map(_literal if array.dtype == np.float32 else repr, array.tolist()))
    step = 8 if array.dtype.kind == "f" else 28
    return ",\n".join("  " + ",".join(words[start : start + step]) for start in range(0, len(words), step))


def _declared(name: str, array: NDArray[Any]) -> str:
    return f"const {_C_TYPES[array.dtype.name]} {name}[{array.size}]"


def _defined(name: str, array: NDArray[Any]) -> str:
    return f"{_declared(name, array)} = {{\n{numbers(array)}\n}};\n"


def _macros(values: dict[str, float], prefix: str = "") -> str:
    return "".join(f"#define {prefix}{name} ({_literal(value)})\n" for name, value in values.items())


def _quantization(embedder: Embedder) -> tuple[float, int]:
    assert isinstance(embedder.engine, TfliteEngine)
    scale, zero_point = embedder.engine.output["quantization"]
    return scale, int(zero_point)


def int8_output(embedder: Embedder, crops: Pixels) -> NDArray[np.int8]:
    """(N, D): the output tensor as the interpreter leaves it."""
    scale, zero_point = _quantization(embedder)
    return np.rint(embedder.raw(crops) / scale + zero_point).astype(np.int8)


def _decision(embedder: Embedder) -> tuple[dict[str, float], dict[str, NDArray[Any]]]:
    """The macros and arrays of a file that has thresholds."""
    matcher = embedder.matcher
    crowding = matcher.crowding
    thresholds = crowding.thresholds if crowding else matcher.thresholds
    loosest = thresholds[0].far
    values: dict[str, float] = {
        "THRESHOLDS": len(thresholds),
        "SLOPE_BEYOND": slope_beyond(thresholds),
        "LOOSEST_FITTED": loosest,
        "LEAST_SURCHARGE": float(crowding.least if crowding else 0),
        "MEDIAN_SCORE": float(crowding.median if crowding else 0),
        "NEVER": matching.NEVER,
        "SAMPLED": matching.SAMPLED,
        "TAIL_PAIRS": matching.TAIL_PAIRS,
        "MOST_IN_TAIL": math.ceil(max(matching.TAIL_PAIRS, loosest * math.comb(matching.SAMPLED, 2))) + 2,
        "CHANCE": matching.CHANCE,
        "STEEPNESS": matching.STEEPNESS,
        "MOST_BEYOND": matching.MOST_BEYOND,
    }
    arrays: dict[str, NDArray[Any]] = {
        "decades": -np.log10([each.far for each in thresholds]).astype(np.float32),
        "cosines": np.array([each.cosine for each in thresholds], np.float32),
    }
    if crowding:
        hidden_weight, hidden_bias, output_weight, output_bias = crowding.net.arrays
        values |= {"HIDDEN": len(hidden_bias), "USUAL_CROWDING": crowding.usual, "CROWDING_GAIN": crowding.gain}
        values |= {"MOST_MARGIN": matcher.most_margin, "COVER_SCALE": COVER_SCALE}
        arrays |= {"hidden_weight": hidden_weight.T.astype(np.int8), "hidden_bias": hidden_bias}
        arrays |= {"output_weight": output_weight, "output_bias": output_bias}
    return values, arrays


def kit_constants(embedder: Embedder) -> tuple[str, str]:
    """A header and its source."""
    assert embedder.metadata
    shape = embedder.shape
    values: dict[str, float] = {
        "HEIGHT": shape.height,
        "WIDTH": shape.width,
        "CHANNELS": shape.channels,
        "INPUT_BYTES": math.prod(shape),
        "SIDE": shape.side,
        "CROP": CROP,
        "DIMENSIONS": embedder.dimensions,
        "OUTPUT_ZERO_POINT": _quantization(embedder)[1],
        "PAIR_FAR": matching.LOOSEST,
        "GALLERY_FAR": Recognizer.far,
        "COVERS": len(COVERS),
        "THRESHOLDS": 0,
        "HIDDEN": 0,
    }
    arrays: dict[str, NDArray[Any]] = {"template": np.array(TEMPLATE)}
    if embedder.metadata.thresholds:
        own_values, own_arrays = _decision(embedder)
        values |= own_values
        arrays |= own_arrays
    arrays = {f"facelet_{name}": array for name, array in arrays.items()}
    declarations = "".join(f"extern {_declared(name, array)};\n" for name, array in arrays.items())
    header = (
        "/* Written by facelet, from its Python runtime and the model's file. */\n"
        "#ifndef FACELET_CONSTANTS_H\n#define FACELET_CONSTANTS_H\n\n#include <stdint.h>\n\n"
        f"{_macros(values, 'FACELET_')}\n"
        f'#ifdef __cplusplus\nextern "C" {{\n#endif\n{declarations}#ifdef __cplusplus\n}}\n#endif\n\n#endif\n'
    )
    definitions = "\n".join(_defined(name, array) for name, array in arrays.items())
    return header, f'/* Written by facelet. */\n#include "facelet_constants.h"\n\n{definitions}'


def _placement(degrees: float, scale: float) -> NDArray[np.float64]:
    """(2, 3): from the aligned crop to the middle of the picture."""
    matrix = np.asarray(cv2.getRotationMatrix2D((_MIDDLE, _MIDDLE), degrees, scale), np.float64)
    matrix[:, 2] += ((_PICTURE.width - CROP) / 2 + 0.3, (_PICTURE.height - CROP) / 2 - 0.4)
    return matrix


def _picture() -> Pixels:
    """A tilted face, on waves that make any shift or swap show."""
    size = (_PICTURE.width, _PICTURE.height)
    face = cv2.warpAffine(draw_face(0, 0), _placement(12, 0.9), size, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.addWeighted(face, 0.7, self_test_input(_PICTURE)[0], 0.3, 0), np.uint8)


def through_rgb565(image: Pixels) -> Pixels:
    bits = np.array([5, 6, 5], np.uint8)
    kept = image >> (8 - bits) << (8 - bits)
    return np.asarray(kept | kept >> bits, np.uint8)


def _galleries(embedder: Embedder, picture_output: NDArray[np.int8]) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Output tensors of views and of probes.

    A model of real faces may refuse drawn ones, so most are made up: people who are somewhat alike, and probes that
    lie nearer to them and further off.
    """
    random = np.random.default_rng(0)
    dimensions = embedder.dimensions
    people = unit(random.normal(size=(_PEOPLE, dimensions)) + 0.6 * random.normal(size=dimensions))
    probes = unit(people + unit(random.normal(size=people.shape)) * np.linspace(0.1, 3, _PEOPLE)[:, None])
    _, zero_point = _quantization(embedder)

    def as_output(vectors: NDArray[Any]) -> NDArray[np.int8]:
        return np.rint(vectors * (60 / np.abs(vectors).max()) + zero_point).clip(-128, 127).astype(np.int8)

    enrolled = int8_output(embedder, draw_face(0, 0)[None])
    return np.concatenate([enrolled, as_output(people)]), np.concatenate([picture_output, as_output(probes)])


def check_vectors(embedder: Embedder) -> str:
    assert embedder.metadata
    picture = _picture()
    frames = (picture, through_rgb565(picture), picture[:, :, 1:2].repeat(3, 2))
    placements = (_placement(12, 0.9), _placement(25, 1.7), _placement(-20, 0.6))
    landmarks = np.array([np.c_[TEMPLATE, np.ones(5)] @ matrix.T for matrix in placements], np.float32)
    crops = np.stack(list(map(align, frames, landmarks)))
    view_outputs, probe_outputs = _galleries(embedder, int8_output(embedder, crops[:1]))
    _, zero_point = _quantization(embedder)
    views, probes = (unit(outputs.astype(np.float32) - zero_point) for outputs in (view_outputs, probe_outputs))
    arrays: dict[str, NDArray[Any]] = {
        "picture": picture,
        "landmarks": landmarks,
        "crops": np.stack([embedder.input_tensor(crop[None]) for crop in crops]),
        "view_outputs": view_outputs,
        "probe_outputs": probe_outputs,
        "embedding": probes[0],
    }
    if embedder.metadata.thresholds:
        owners = np.arange(len(views), dtype=np.int32).clip(max=_PEOPLE - 1)  # the last person has two views
        lineup = matching.Lineup(embedder.matcher, views, owners.tolist())
        nearest, verdicts = zip(*(lineup.search(probe, Recognizer.far) for probe in probes), strict=True)
        arrays |= {"owners": owners, "nearest": np.array(nearest, np.int32)}
        arrays["same"] = np.array([verdict.same for verdict in verdicts], np.int32)
        arrays["thresholds"] = np.array([verdict.threshold for verdict in verdicts], np.float32)
    sizes: dict[str, float] = {"PICTURE_WIDTH": _PICTURE.width, "PICTURE_HEIGHT": _PICTURE.height}
    sizes |= {"VIEWS": len(views), "PROBES": len(probes)}
    definitions = "\n".join(f"static {_defined(name, array)}" for name, array in arrays.items())
    return f"/* Written by facelet, for facelet_check.c alone. The face is drawn. */\n{_macros(sizes)}\n{definitions}"
