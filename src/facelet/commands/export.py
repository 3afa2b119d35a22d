"""`facelet export`."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from omegaconf import MISSING, OmegaConf

from facelet.commands.options import parse
from facelet.data.config import DataConfig
from facelet.data.datasets import load_data, load_held_out
from facelet.data.faces import Faces
from facelet.data.settings import changed_keys, refuse_idle
from facelet.data.split import SPLIT, Split
from facelet.evaluation.formats import Table, markdown
from facelet.evaluation.leaks import check_held_out, trained_on
from facelet.evaluation.models import model_files
from facelet.export.crowding import MAX_COHORT, MIN_COHORT
from facelet.export.decision import Evidence
from facelet.export.files import exported_weights
from facelet.export.gate import Budget
from facelet.export.parent import find_parent
from facelet.export.pipeline import Calibration, export
from facelet.export.refit import refit
from facelet.export.stored import CALIBRATION
from facelet.models.weights import WEIGHTS, Trained, find_weights, load_trained
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import ENGINES
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import bundled


@dataclass
class ExportOptions:
    """Write float and int8 TFLite and ONNX files, run each, and fail if one is not good enough.

    With an export or zoo folder, and dev= but no data=, only the thresholds change.
    """

    checkpoint: str = MISSING
    """A run folder, a checkpoint, a weights file, an export or zoo folder, or a zoo model's name."""
    out: str | None = None
    """The folder to write. By default exports/NAME, or exports/NAME-HASH if other weights are there."""
    name: str | None = None
    data: str | None = None
    """Crops to calibrate on: a path, or a data config such as celeba. By default the run's own data, or the
    calibration that a zoo folder stores."""
    dev: str | None = None
    """Held-out people, for the checks and thresholds. By default those of the data."""
    cohort: str | None = None
    """Faces of many kinds, labelled or not, to learn crowding from: a path or a data config. By default the parent's
    crowding is kept, or else it is learned from the data."""
    parent: str | None = None
    """The export or zoo folder of the model that this one was fine-tuned from, whose thresholds make up for few
    held-out people. By default it is sought in the run's init= and in the zoo."""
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


def _of_run(weights: Path, key: str) -> Any:
    config = weights.parent / "config.yaml"
    return OmegaConf.select(OmegaConf.load(config), key) if config.exists() else None


def _data_config(stored: Any) -> DataConfig:
    """From a run's config, a path, or the name of a data config."""
    if isinstance(stored, str):
        named = bundled("configs") / "data" / f"{stored}.yaml"
        stored = OmegaConf.load(named) if named.exists() and not Path(stored).exists() else {"path": [stored]}
    return cast(DataConfig, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(DataConfig), stored)))


def _run_data(options: ExportOptions, weights: Path, training: dict[str, Any]) -> tuple[Faces, Faces | None]:
    """Calibration crops and held-out people. Of the run's own data, those are the people that the run held out."""
    stored = options.data or _of_run(weights, "data")
    require(stored, f"{options.checkpoint} names no data: give data=PATH")
    config = _data_config(stored)
    config = dataclasses.replace(config, dev=options.dev or config.dev)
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


def _evidence(options: ExportOptions, held_out: Faces | None, faces: Faces | None, parent: Embedder | None) -> Evidence:
    if options.cohort is None:
        return Evidence(held_out, faces, parent)
    with _speaking_of("cohort"):
        cohort, _ = load_data(dataclasses.replace(_data_config(options.cohort), dev=None, held_out=0))
    require(len(cohort) >= MIN_COHORT, f"cohort= needs at least {MIN_COHORT} faces, and has {len(cohort)}")
    return Evidence(held_out, cohort, parent, MAX_COHORT)


@contextlib.contextmanager
def _speaking_of(key: str) -> Iterator[None]:
    """The data's messages name the keys of `train`."""
    try:
        yield
    except FaceletError as error:
        raise FaceletError(str(error).replace("data.path", key).replace("data.dev", "dev")) from None


def _parent(options: ExportOptions, trained: Trained, weights: Path, faces: Faces) -> Embedder | None:
    if options.parent:
        parent = find_parent(trained, [_folder(options.parent)], faces)
        require(
            parent, f"parent={options.parent} has no int8 ONNX file with thresholds in this model's embedding space"
        )
        return parent
    folders = [] if _of_run(weights, "data") else [weights.parent]
    if "init" in trained.training or "compatible_with" in trained.training:
        folders += [_folder(name) for key in ("init", "compatible_with") if (name := _of_run(weights, key))]
        folders += sorted(bundled("zoo").glob("*/"))
    return find_parent(trained, folders, faces)


def _folder(name: str) -> Path:
    path = Path(name).expanduser()
    return bundled("zoo") / name if not path.exists() and (bundled("zoo") / name).is_dir() else path


def _out(options: ExportOptions, name: str, weights: str) -> Path:
    """By default exports/NAME, with the weights' hash added if other weights of that name are there."""
    require(re.fullmatch(r"\w[\w.-]*", name), f"name={name} may hold letters, digits, _, - and . only")
    if options.out:
        return Path(options.out).expanduser()
    taken = exported_weights(Path("exports", name)) not in (None, weights)
    return Path("exports", f"{name}-{weights[:6]}" if taken else name)


def _refuse_trained_on(training: dict[str, Any], held_out: Faces | None) -> None:
    leaked = held_out and trained_on(training, held_out)
    require(not leaked, "the model was trained on the held-out people's photos: give other people with dev=PATH")


def _refit(options: ExportOptions, files: list[Path]) -> tuple[Path, dict[str, Any]]:
    keys = "name parent crops finetune min_cosine max_tar_loss layers"
    refuse_idle(changed_keys(options), {keys: "on a refit, which keeps the weights (data= quantizes again)"})
    require(options.dev, "a refit needs held-out people: give dev=PATH")
    before = Embedder(files[0])
    assert before.metadata
    out, folder = _out(options, before.metadata.name, before.space), files[0].parent
    with _speaking_of("dev"):
        held_out = load_held_out(options.dev)
    _refuse_trained_on(before.metadata.source["training"], held_out)
    trained = load_trained(folder, custom=options.backbone) if (folder / WEIGHTS).exists() else None
    evidence = _evidence(options, held_out, None, before if before.metadata.thresholds else None)
    return out, refit(files, out, evidence, trained)


def run_export(options: ExportOptions) -> tuple[Path, dict[str, Any]]:
    folder = _folder(options.checkpoint)
    exported = model_files(str(folder)) if folder.is_dir() and not (folder / "config.yaml").exists() else []
    if exported and options.data is None and (options.dev or options.cohort or not (folder / WEIGHTS).exists()):
        return _refit(options, exported)
    require(
        folder.suffix.lower() not in ENGINES,
        f"{folder} is an exported file, and export takes weights: give a run, a checkpoint or an export's folder",
    )
    weights, budget = find_weights(options.checkpoint), Budget(options.min_cosine, options.max_tar_loss)
    trained = load_trained(weights, custom=options.backbone)
    trained.name = options.name or trained.name
    out, stored = _out(options, trained.name, trained.fingerprint), weights.parent / CALIBRATION
    if stored.exists() and options.data is None and not _of_run(weights, "data"):
        refuse_idle(
            changed_keys(options), {"dev cohort parent crops finetune": "on a stored calibration, without data="}
        )
        return out, export(trained, out, stored, budget, rank=options.layers)
    with _speaking_of("data"):
        faces, held_out = _run_data(options, weights, trained.training)
        apart = held_out and not options.data and held_out.parts is not faces.parts  # from the run's own data
        shared = check_held_out(faces, held_out) if held_out and apart else 0.0
    _refuse_trained_on(trained.training, held_out)
    require(
        trained.training.get("synthetic") or not faces.synthetic,
        "a model of real faces must be calibrated on real crops",
    )
    evidence = _evidence(options, held_out, faces, _parent(options, trained, weights, held_out or faces))
    calibration = Calibration(faces, dataclasses.replace(evidence, shared=shared), options.crops, options.finetune)
    return out, export(trained, out, calibration, budget, rank=options.layers)


def _threshold_notes(report: dict[str, Any]) -> list[str]:
    calibration, files = report["calibration"], report["files"].values()
    if not any(file["thresholds"] for file in files):
        return ["The files carry no thresholds, for lack of held-out people: give dev=PATH."]
    people = f"{(calibration.get('held_out') or {}).get('people', 'no')} held-out people"
    notes = [f"Thresholds come from {people}."]
    if calibration.get("thresholds_from") == "parent":
        notes = [f"Thresholds come from those of {calibration['parent']['name']}, and {people}."]
    elif calibration.get("thresholds_from") == "unlabelled photos":
        notes = [f"Thresholds come from unlabelled photos, taken as strangers, and {people}."]
    if share := (calibration.get("held_out") or {}).get("trained_on"):
        notes.append(f"About {share:.0%} of them look like people who were trained on, which flatters the TAR above.")
    if not any(file.get("crowding") for file in files):
        notes.append(f"One threshold serves all faces. For crowding, give cohort=PATH with {MIN_COHORT} or more.")
    return notes


def summary(report: dict[str, Any]) -> str:
    rows, notes = [], []
    for name, file in report["files"].items():
        cosine, tar = file.get("mean_cosine"), file.get("tar")
        change = f"{tar['file']:.1f} (float {tar['float']:.1f}) at FAR {tar['far']:.0e}" if tar else ""
        rows.append(
            [name, f"{file['bytes'] / 1000:,.0f}", f"{cosine:.4f}" if cosine else "", change, f"{file['host_ms']:.2f}"]
        )
        twin = report["files"].get(".float.".join(name.rsplit(".int8.", 1)), file)
        if file["host_ms"] > twin["host_ms"]:
            notes.append(f"{name} is slower than float on this CPU. `facelet validate` times it on your device.")
    notes += _threshold_notes(report)
    if not report["measured_now"]:
        notes.append("The int8 figures and thresholds are the stored ones: no data was read.")
    if report["synthetic"]:
        notes.append("Made with synthetic faces, and marked so: these files are of no use on real ones.")
    return "\n".join([markdown(Table("", ["File", "KB", "Cosine to float", "Held-out TAR", "ms here"], rows)), *notes])


def main(arguments: list[str]) -> None:
    out, report = run_export(parse(ExportOptions, arguments))
    print(f"{summary(report)}\nWritten to {out}. Next: facelet evaluate model={out} suite=lfw")
