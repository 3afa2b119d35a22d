"""Share a time budget among zoo models."""

from collections.abc import Sequence
from pathlib import Path

import torch

from facelet.commands.train import compose
from facelet.runtime.errors import require
from facelet.training.config import TrainConfig

SHARES = {
    "facelet_s": 6,
    "facelet_xs": 3,
    "mobilefacenet_112": 3,
    "mobilefacenet_56": 1,
    "mobilenetv2_112": 1,
    "mobilenetv2_56": 1,
}
"""In the order of training."""

# On a CPU an online teacher would take most of the time. A cached one cannot judge blended faces.
_ON_CPU = ("augment=default", "batch=128")
_ON_GPU = ("optim.fine_tune=0.5",)


def plan(
    names: Sequence[str], minutes: float, out: Path, start: Path | None, overrides: Sequence[str]
) -> list[TrainConfig]:
    """A run for each model, or for all with no `names`. The same arguments give the same runs, which then resume.

    Each goes on from its weights in the zoo folder `start`, if that is given.
    """
    unknown = [name for name in names if name not in SHARES]
    require(not unknown, f"{', '.join(unknown)} is not in the zoo; choose from {', '.join(SHARES)}")
    chosen = {name: share for name, share in SHARES.items() if name in names or not names}
    runs = []
    for name, share in chosen.items():
        settings = [f"experiment={name}", "steps=null", f"minutes={minutes * share / sum(chosen.values())}"]
        settings += [f"init={start / name}"] if start else []
        settings += _ON_GPU if torch.cuda.is_available() else _ON_CPU
        runs.append(compose(*settings, f"out={out / name}", *overrides))
    return runs
