"""What tables and plots call models and suites."""

import re

from facelet.evaluation.records import ModelFacts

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
    title = _TITLES.get(base, base)
    if split.isdigit():
        title += f" at {split} px"
    if split == "profiles":
        title = f"{title.removesuffix(', all views')}, front to profile"
    if split == "dark":
        title += " in the dark (simulated)"
    if mirror:
        title += " with mirror"
    return title + version


def model_title(model: ModelFacts) -> str:
    if (model.training or {}).get("trained") is False:
        return f"{model.name} (not trained)"
    return f"{model.name} (synthetic)" if model.synthetic else model.name


def file_title(model: ModelFacts) -> str:
    return f"{model.precision} {_FORMATS.get(model.format, model.format)}"


def naming(model: ModelFacts) -> dict[str, str]:
    """The first cells of a row."""
    return {"Model": model_title(model), "File": file_title(model)}


def full_name(model: ModelFacts) -> str:
    return f"{model_title(model)}, {file_title(model)}"
