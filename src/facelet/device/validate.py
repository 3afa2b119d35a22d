"""Run a file on a target, and compare its outputs with the host's."""

import numpy as np

from facelet.data.synthetic import draw_face
from facelet.device.reports import Agreement, TargetReport
from facelet.device.targets import Target
from facelet.runtime.embedder import Embedder, unit
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.metadata import self_test_input
from facelet.runtime.shapes import fit

_CROPS = 8


def agreement(host: Floats, target: Floats, least: float, where: str) -> Agreement:
    """host: (N, D). target: (M, D), for the first M of the same crops."""
    host = host[: len(target)]
    sound = target.shape == host.shape and np.isfinite(target).all()
    require(sound, f"{where} gives outputs of the wrong shape, or not finite")
    require(np.ptp(target, axis=0).any(), f"{where} gives the same output for every input")
    cosine = float((unit(host) * unit(target)).sum(1).mean())
    require(cosine >= least, f"{where} gives wrong outputs: mean cosine {cosine:.4f} to the host's, under {least}")
    return Agreement(len(target), round(cosine, 6), bool((host == target).all()))


def validate(embedder: Embedder, target: Target, name: str) -> TargetReport:
    """`name` is the target's. The inputs are generated, so no real face leaves the host."""
    path = embedder.path
    suits = f".int8{path.suffix.lower()}".endswith(target.endings)
    require(suits, f"target={name} runs {' and '.join(target.endings).replace('.int8', '')} files, not {path.name}")
    drawn = fit(np.stack([draw_face(person, 0) for person in range(_CROPS - 1)]), embedder.shape)
    crops = np.concatenate([self_test_input(embedder.shape), drawn])
    report, outputs = target.run(embedder, crops)
    if outputs is not None:
        host, least = target.on_host(embedder)
        report.agreement = agreement(host.raw(crops), outputs, least, f"{path.name} on target={name}")
    report.target = name
    return report
