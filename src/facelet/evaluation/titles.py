"""What tables and plots call models and suites."""

import re
from typing import Any

from facelet.evaluation.results import Result

_TITLES = {"lfw": "LFW", "cfp_fp": "CFP-FP", "cfp_ff": "CFP-FF", "cplfw": "CPLFW", "calfw": "CALFW"}
_TITLES |= {"synthetic": "Synthetic pairs", "pose": "Pointing'04", "vggface2_pose": "VGGFace2 poses"}
_TITLES |= {
    "strangers": "FairFace",
    "dev": "CelebA dev",
    "dev_pose": "Studio, all views",
    "dev_profiles": "Studio profiles",
}
_FORMATS = {"tflite": "TFLite", "onnx": "ONNX", "pytorch": "PyTorch", "numpy": "NumPy"}


def suite_title(name: str) -> str:
    found = re.fullmatch(r"(.*?)(?:@(\w+))?(\+mirror)?( \(data \w+\))?", name, re.DOTALL)
    assert found
    base, split, mirror, version = found.groups("")
    detail = f" at {split} px" if split.isdigit() else " in the dark (simulated)" if split == "dark" else ""
    return _TITLES.get(base, base) + detail + " with mirror" * bool(mirror) + version


def naming(model: dict[str, Any]) -> dict[str, str]:
    untrained = model.get("training", {}).get("trained") is False
    mark = " (not trained)" if untrained else " (synthetic)" if model.get("synthetic") else ""
    return {
        "Model": model["name"] + mark,
        "File": f"{model['precision']} {_FORMATS.get(model['format'], model['format'])}",
    }


def suite_cell(name: str, figures: dict[str, Any]) -> str:
    """The suite's title in a row of one model's figures, with what flatters them."""
    return suite_title(name) + (f" ({figures['leak']})" if figures.get("leak") else "")


def full_name(result: Result) -> str:
    return ", ".join(naming(result["model"]).values())
