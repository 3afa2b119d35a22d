"""The one way in which a name becomes a model: a file, an export or run folder, or a zoo model's name."""

import importlib.util
from pathlib import Path

from facelet.runtime.errors import require
from facelet.runtime.files import StrPath, bundled

SUFFIXES = (".onnx", ".tflite")


def zoo_names() -> list[str]:
    return sorted(folder.name for folder in bundled("zoo").glob("*/"))


def locate(model: StrPath) -> Path:
    """A path that exists wins over a zoo model of that name."""
    path = Path(model).expanduser()
    if not path.exists() and str(path).removeprefix("zoo/") in zoo_names():
        return bundled("zoo") / path.name
    require(path.exists(), f"{model} does not exist, and is no zoo model ({', '.join(zoo_names())})")
    return path


def model_files(model: StrPath) -> list[Path]:
    """The ONNX and TFLite files that it stands for. A run has none."""
    path = locate(model)
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in SUFFIXES]


def model_file(model: StrPath) -> Path:
    """One file to run. Of a folder's, that is the int8 one for an engine that is installed, ONNX Runtime first."""
    path = locate(model)
    if not path.is_dir():
        return path
    files = model_files(path)
    require(files, f"{model} holds no .onnx or .tflite file: run facelet export checkpoint={model}")
    names = {file.stem.removesuffix(".int8").removesuffix(".float") for file in files}
    require(len(names) == 1, f"{model} holds several models: name one of its files")
    preferred = ".onnx" if importlib.util.find_spec("onnxruntime") else ".tflite"
    return min(files, key=lambda file: (file.suffix.lower() != preferred, not file.stem.endswith(".int8")))
