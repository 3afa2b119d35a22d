"""facelet from Python. Each function takes its command's keys as keywords, and nested keys as dicts.

    run = train(experiment="demo", steps=100, data={"synthetic": 100})
    results = evaluate(export(run), suite="synthetic")

What one returns can be given to the next. Whatever the caller can put right raises `FaceletError`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from facelet.runtime.errors import FaceletError

if TYPE_CHECKING:
    from facelet.api.evaluating import evaluate
    from facelet.api.exporting import export
    from facelet.api.studying import study
    from facelet.api.tabulating import table
    from facelet.api.training import train
    from facelet.api.validating import validate

__all__ = ["FaceletError", "evaluate", "export", "study", "table", "train", "validate"]

_MODULES = {
    "evaluate": "evaluating",
    "export": "exporting",
    "study": "studying",
    "table": "tabulating",
    "train": "training",
    "validate": "validating",
}


def __getattr__(name: str) -> Any:
    """Each is imported on first use: scoring a file needs no PyTorch, and training no LiteRT."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
