"""`facelet export`."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import MISSING, OmegaConf

from facelet.commands.options import parse
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import bundled


@dataclass
class ExportOptions:
    """Write float and int8 TFLite and ONNX files, run each, and fail if one is not good enough."""

    checkpoint: str = MISSING
    """A run folder, a checkpoint, a weights file, a zoo folder or a zoo model's name."""
    out: str | None = None
    """The folder to write. By default exports/NAME."""
    name: str | None = None
    data: str | None = None
    """Crops to calibrate on: a path, or a data config such as celeba. By default the run's own data, or the
    calibration that a zoo folder stores."""
    dev: str | None = None
    """Held-out people, for the checks and thresholds. By default those of the data."""
    crops: int = 1024
    """How many to calibrate on. More take longer, and lose a little less."""
    finetune: int = 0
    """Steps of quantization-aware fine-tuning for each format."""
    min_cosine: float = 0.99
    """Least mean cosine of an int8 file to the float model."""
    max_tar_loss: float = 1.0
    """Points of TAR at a low FAR that int8 may surely lose."""
    layers: bool = False
    """Rank the layers by int8 damage in export.json. A failed export always does."""
    backbone: str | None = None
    """module:callable of a backbone of your own. Naming it allows the import."""


def _data_config(options: ExportOptions, weights: Path) -> Any:
    from facelet.data.config import DataConfig

    stored: Any = {"path": options.data}
    if options.data is None:
        require((weights.parent / "config.yaml").exists(), f"{options.checkpoint} names no data: give data=PATH")
        stored = OmegaConf.select(OmegaConf.load(weights.parent / "config.yaml"), "data", default={})
    elif not Path(options.data).exists() and (named := bundled("configs") / "data" / f"{options.data}.yaml").exists():
        stored = OmegaConf.load(named)
    config: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(DataConfig), stored))
    return dataclasses.replace(config, dev=options.dev or config.dev)


def _run_data(options: ExportOptions, weights: Path, training: dict[str, Any]) -> tuple[Any, Any]:
    """Calibration crops and held-out people. Of the run's own data, those are the people that the run held out."""
    from facelet.data.datasets import load_data
    from facelet.data.split import SPLIT, Split

    config = _data_config(options, weights)
    if options.data or config.dev_paths():
        return load_data(config)
    if (weights.parent / SPLIT).exists():
        return load_data(config, Split.load(weights.parent / SPLIT))
    faces, held_out = load_data(config)
    require(
        faces.fingerprint == training["data"]["sha256"],
        "the data has changed since this run, which kept no record of whom it held out: give dev=PATH",
    )
    return faces, held_out


def run_export(options: ExportOptions) -> tuple[Path, dict[str, Any]]:
    from facelet.evaluation.suites import refuse_test_data
    from facelet.export.gate import Budget
    from facelet.export.pipeline import Calibration, export
    from facelet.export.stored import CALIBRATION
    from facelet.models.weights import find_weights, load_trained

    weights, budget = find_weights(options.checkpoint), Budget(options.min_cosine, options.max_tar_loss)
    trained = load_trained(weights, custom=options.backbone)
    trained.name = options.name or trained.name
    require(re.fullmatch(r"\w[\w.-]*", trained.name), f"name={trained.name} may hold letters, digits, _, - and . only")
    out = Path(options.out or Path("exports", trained.name)).expanduser()
    require(not out.is_file(), f"out={out} is a file, not a folder")
    stored = weights.parent / CALIBRATION
    if stored.exists() and options.data is None and not (weights.parent / "config.yaml").exists():
        require(not options.finetune and not options.dev, "finetune= and dev= need data= as well")
        return out, export(trained, out, stored, budget, rank=options.layers)
    try:
        faces, held_out = _run_data(options, weights, trained.training)
    except FaceletError as error:
        raise FaceletError(str(error).replace("data.path=", "data=")) from None
    for each in filter(None, (faces, held_out)):
        refuse_test_data(each)
    require(
        trained.training.get("synthetic") or not faces.synthetic,
        "a model of real faces must be calibrated on real crops",
    )
    return out, export(
        trained, out, Calibration(faces, held_out, options.crops, options.finetune), budget, rank=options.layers
    )


def summary(report: dict[str, Any]) -> str:
    from facelet.evaluation.formats import Table, markdown

    rows, notes = [], []
    for name, file in report["files"].items():
        tar = file.get("tar")
        change = f"{tar['file']:.1f} (float {tar['float']:.1f}) at FAR {tar['far']:.0e}" if tar else ""
        rows.append(
            [name, f"{file['bytes'] / 1000:,.0f}", f"{file['mean_cosine']:.4f}", change, f"{file['host_ms']:.2f}"]
        )
        twin = report["files"][".float.".join(name.rsplit(".int8.", 1))]
        if file["host_ms"] > twin["host_ms"]:
            notes.append(f"{name} is slower than float on this CPU. `facelet validate` times it on your device.")
    if not any(file["thresholds"] for file in report["files"].values()):
        notes.append("The files carry no thresholds, for lack of held-out people: give dev=PATH.")
    if not report["measured_now"]:
        notes.append("The int8 figures and thresholds are the stored ones: no data was read.")
    if report["synthetic"]:
        notes.append("Made with synthetic faces, and marked so: these files are of no use on real ones.")
    return "\n".join(
        [markdown(Table("", ["File", "KB", "Cosine to PyTorch", "Held-out TAR", "ms here"], rows)), *notes]
    )


def main(arguments: list[str]) -> None:
    out, report = run_export(parse(ExportOptions, arguments))
    print(f"{summary(report)}\nWritten to {out}. Next: facelet evaluate model={out} suite=lfw")
