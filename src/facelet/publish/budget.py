"""Share a time budget among zoo models."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from facelet.models.weights import WEIGHTS
from facelet.runtime.errors import require
from facelet.training.compose import compose
from facelet.training.config import TrainConfig
from facelet.training.hardware import choose_hardware

FACELETNETS = ("facelet_m", "facelet_s", "facelet_xs", "facelet_xxs")
NEEDS_GPU = "facelet_m"
"""On a CPU it trains only when it is named."""
REFERENCES = ("mobilefacenet_112", "mobilefacenet_56", "mobilenetv2_112", "mobilenetv2_56")
GROUPS = (FACELETNETS, REFERENCES)
"""Each trains in one run, on one pass of the teacher. So its models see the same images, and their rows compare."""
SHARES = {NEEDS_GPU: 6, "facelet_s": 6, "facelet_xs": 3, "facelet_xxs": 1} | dict.fromkeys(REFERENCES, 1)
"""Of the time."""
GROWS_FROM = {"facelet_m": "facelet_s"}
"""Where a model with no weights yet starts."""

_CONTRAST = "teacher.contrast=0.1"
# A CPU sees each real face only a few times, so it needs fewer blends and less weight decay than a GPU.
ON_CPU = ("batch=192", "augment.mix=0.5", "turned=0.35", "optim.weight_decay=0.01", "optim.fine_tune=0.05", _CONTRAST)
ON_GPU = ("optim.fine_tune=0.5", _CONTRAST)


class Run(NamedTuple):
    lead: TrainConfig
    companions: list[TrainConfig]


def _stored(name: str, zoo: Path, candidates: Path) -> list[Path]:
    """The folders that hold its weights, with the latest first."""
    return [folder / name for folder in (candidates, zoo) if (folder / name / WEIGHTS).exists()]


def _start(name: str, zoo: Path, candidates: Path) -> list[str]:
    """Go on from the latest weights, and stay in the embedding space of the shipped ones."""
    if found := _stored(name, zoo, candidates):
        shipped = zoo / name
        return [f"init={found[0]}", *([f"compatible_with={shipped}"] if shipped in found else [])]
    smaller = _stored(GROWS_FROM[name], zoo, candidates) if name in GROWS_FROM else []
    return [f"grow={smaller[0]}"] if smaller else []


def plan(
    names: Sequence[str], minutes: float, out: Path, start: tuple[Path, Path] | None, overrides: Sequence[str]
) -> list[Run]:
    """The runs for some models, or for all with no `names`. The same arguments give the same runs, which then resume.

    `start` is the zoo's folder and the candidates'. With none, every model trains from nothing.
    """
    unknown = [name for name in names if name not in SHARES]
    require(not unknown, f"{', '.join(unknown)} is not in the zoo; choose from {', '.join(SHARES)}")
    gpu = choose_hardware(compose(*overrides, "experiment=facelet_s").trainer).gpu
    chosen = set(names) or {name for name in SHARES if gpu or name != NEEDS_GPU}
    groups = [[name for name in group if name in chosen] for group in GROUPS]
    on_device = ON_GPU if gpu else ON_CPU
    runs = []
    for group in filter(None, groups):
        share = sum(SHARES[name] for name in group) / sum(SHARES[name] for name in chosen)
        configs = []
        for name in group:
            settings = [f"experiment={name}", "steps=null", f"minutes={minutes * share}", f"out={out / name}"]
            settings += _start(name, *start) if start else []
            configs.append(compose(*settings, *on_device, *overrides))
        runs.append(Run(configs[0], configs[1:]))
    return runs
