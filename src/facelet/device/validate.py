"""Run a file on a target, and compare its outputs with the host's."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from facelet.data.synthetic import draw_face
from facelet.device import adb, micro, remote
from facelet.device.base import Outcome, TargetOptions
from facelet.runtime.embedder import Embedder, unit
from facelet.runtime.engines import Floats, TfliteEngine
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels, shrink
from facelet.runtime.metadata import self_test_input

TARGETS: dict[str, Callable[[Embedder, Pixels, TargetOptions], Outcome]] = {
    "local": remote.local,
    "ssh": remote.ssh,
    "adb": adb.adb,
    "tflite-micro": micro.tflite_micro,
    "ethos-u": micro.ethos_u,
    "qemu": remote.qemu,
}

_CROPS = 8
# Mean cosine to the host. Phone GPUs compute float files in 16 bits, and int8 kernels round each in their own way.
_LEAST_COSINE = {"float": 0.999, "int8": 0.97}


def suits(target: str, file_name: str) -> bool:
    """Whether a target is meant for one of an export's files."""
    if target in ("tflite-micro", "ethos-u"):
        return file_name.endswith(".int8.tflite")
    return target != "adb" or file_name.endswith(".tflite")


def agreement(host: Floats, target: Floats, least: float, where: str) -> dict[str, Any]:
    require(
        target.shape == host[: len(target)].shape and np.isfinite(target).all(),
        f"{where} gives outputs of the wrong shape, or not finite",
    )
    require(np.ptp(target, axis=0).any(), f"{where} gives the same output for every input")
    cosine = float((unit(host[: len(target)]) * unit(target)).sum(1).mean())
    require(cosine >= least, f"{where} gives wrong outputs: mean cosine {cosine:.4f} to the host's, under {least}")
    return {
        "inputs": len(target),
        "mean_cosine": round(cosine, 6),
        "identical": bool((host[: len(target)] == target).all()),
    }


def validate(embedder: Embedder, options: TargetOptions) -> dict[str, Any]:
    """The inputs are generated, so no real face leaves the host."""
    require(options.target in TARGETS, f"target={options.target} is not one of {', '.join(TARGETS)}")
    path = embedder.path
    require(
        suits(options.target, f".int8{path.suffix.lower()}"),
        f"target={options.target} runs .tflite files, not {path.name}",
    )
    drawn = shrink(np.stack([draw_face(person, 0) for person in range(_CROPS - 1)]), embedder.size)
    crops = np.concatenate([self_test_input(embedder.size), drawn])
    report, outputs = TARGETS[options.target](embedder, crops, options)
    if outputs is not None:
        least = _LEAST_COSINE["int8" if embedder.engine.is_integer() else "float"]
        if options.target == "tflite-micro":  # it shares LiteRT's reference kernels, so it can be held to more
            embedder, least = copy.copy(embedder), _LEAST_COSINE["float"]
            embedder.engine = TfliteEngine(path.read_bytes(), 1, reference_kernels=True)
        report["agreement"] = agreement(embedder.raw(crops), outputs, least, f"{path.name} on target={options.target}")
    return {"target": options.target} | report
