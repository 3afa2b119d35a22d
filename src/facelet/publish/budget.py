"""Share a time budget among zoo models."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from facelet.models.weights import WEIGHTS
from facelet.runtime.errors import require
from facelet.training.compose import compose
from facelet.training.config import TrainConfig
from facelet.training.hardware import choose_hardware

SHARES = {
    "facelet_s": 6,
    "facelet_xs": 3,
    "facelet_xxs": 1,
    "mobilefacenet_112": 3,
    "mobilefacenet_56": 1,
    "mobilenetv2_112": 1,
    "mobilenetv2_56": 1,
}
"""In the order of training."""
TOGETHER = ("facelet_s", "facelet_xs", "facelet_xxs")
"""These train in one run, on one pass of the teacher."""

# A CPU sees each real face only a few times, so it needs fewer blends and less weight decay than a GPU.
ON_CPU = ("batch=128", "augment.mix=0.6", "turned=0.35", "optim.weight_decay=0.01", "optim.fine_tune=0.07")
ON_GPU = ("optim.fine_tune=0.5",)


class Run(NamedTuple):
    lead: TrainConfig
    companions: list[TrainConfig]


def _start(name: str, zoo: Path, candidates: Path) -> list[str]:
    """Go on from the latest weights, and stay in the embedding space of the shipped ones."""
    shipped, candidate = (folder / name for folder in (zoo, candidates))
    found = [folder for folder in (candidate, shipped) if (folder / WEIGHTS).exists()]
    if not found:
        return []
    return [f"init={found[0]}", *([f"compatible_with={shipped}"] if shipped in found else [])]


def plan(
    names: Sequence[str], minutes: float, out: Path, start: tuple[Path, Path] | None, overrides: Sequence[str]
) -> list[Run]:
    """The runs for some models, or for all with no `names`. The same arguments give the same runs, which then resume.

    `start` is the zoo's folder and the candidates'. With none, every model trains from nothing.
    """
    unknown = [name for name in names if name not in SHARES]
    require(not unknown, f"{', '.join(unknown)} is not in the zoo; choose from {', '.join(SHARES)}")
    chosen = [name for name in SHARES if name in names or not names]
    groups = [[name for name in chosen if name in TOGETHER], *([name] for name in chosen if name not in TOGETHER)]
    on_device = ON_GPU if choose_hardware(compose(*overrides, f"experiment={chosen[0]}").trainer).gpu else ON_CPU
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
