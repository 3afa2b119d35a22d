"""The settings of `export`, and the data that they lead to."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from facelet.data.config import DataConfig
from facelet.data.datasets import load_data
from facelet.data.faces import Faces
from facelet.data.split import SPLIT, Split
from facelet.evaluation.leaks import check_held_out, trained_on
from facelet.export.calibration import Calibration
from facelet.export.crowding import MAX_COHORT, MIN_COHORT
from facelet.export.decision import Evidence
from facelet.export.parent import find_parent
from facelet.models.stated import StatedPreprocessing
from facelet.models.weights import Trained
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import bundled
from facelet.runtime.lookup import locate


@dataclass
class _Exporting:
    checkpoint: str | None = None
    """A run folder, a checkpoint, a weights file, an ONNX file, an export or zoo folder, or a zoo name."""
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
    earlier: list[str] = dataclasses.field(default_factory=list)
    """Exports or zoo models whose galleries this model should open besides its parent's."""
    crops: int | None = None
    """How many to calibrate on. By default 1,024, falling to 384 for a large network. More lose a little less."""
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
    onnx_batch: int | None = None
    """A fixed number of images for the ONNX files, for engines that refuse a symbolic one."""
    size: str | None = None
    """The input of a live module, or of a file with symbolic sizes: 160, or 112x96. By default 112."""
    channels: int = 3
    """One, for a live module that takes grey."""


@dataclass
class ExportOptions(StatedPreprocessing, _Exporting):
    """Write float and int8 TFLite and ONNX files, run each, and fail if one is not good enough.

    With an export or zoo folder, and dev= but no data=, only the thresholds change.
    """

    def __post_init__(self) -> None:
        in_range = self.onnx_batch is None or 1 <= self.onnx_batch <= 256
        require(in_range, f"onnx_batch must be from 1 to 256, not {self.onnx_batch}")
        require(self.channels in (1, 3), f"channels must be 1 or 3, not {self.channels}")


def of_run(weights: Path | None, key: str) -> Any:
    """A setting of the run that the weights lie in, if they do."""
    config = weights and weights.parent / "config.yaml"
    return OmegaConf.select(OmegaConf.load(config), key) if config and config.exists() else None


def _data_config(stored: Any) -> DataConfig:
    """From a run's config, a path, or the name of a data config."""
    if isinstance(stored, str):
        named = bundled("configs") / "data" / f"{stored}.yaml"
        stored = OmegaConf.load(named) if named.exists() and not Path(stored).exists() else {"path": [stored]}
    return cast(DataConfig, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(DataConfig), stored)))


def run_data(options: ExportOptions, weights: Path | None, training: dict[str, Any]) -> tuple[Faces, Faces | None]:
    """Calibration crops and held-out people. Of the run's own data, those are the people that the run held out."""
    stored = options.data or of_run(weights, "data")
    require(stored, f"{options.checkpoint or 'the module'} names no data: give data=PATH")
    config = _data_config(stored)
    config = dataclasses.replace(config, dev=options.dev or config.dev)
    if options.data or config.dev_paths():
        return load_data(config)
    if weights and (weights.parent / SPLIT).exists():
        return load_data(config, Split.load(weights.parent / SPLIT))
    faces, held_out = load_data(config)
    require(
        faces.fingerprint == training["data"]["sha256"],
        "the data has changed since this run, which kept no record of whom it held out: give dev=PATH",
    )
    return faces, held_out


def _earlier_files(options: ExportOptions) -> tuple[Embedder, ...]:
    files = tuple(map(Embedder, options.earlier))
    for name, file in zip(options.earlier, files, strict=True):
        require(file.metadata and file.metadata.thresholds, f"earlier={name} is not an export with thresholds")
    return files


def evidence_of(
    options: ExportOptions, held_out: Faces | None, faces: Faces | None, parent: Embedder | None
) -> Evidence:
    earlier = _earlier_files(options)
    if options.cohort is None:
        return Evidence(held_out, faces, parent, earlier=earlier)
    with speaking_of("cohort"):
        cohort, _ = load_data(dataclasses.replace(_data_config(options.cohort), dev=None, held_out=0))
    require(len(cohort) >= MIN_COHORT, f"cohort= needs at least {MIN_COHORT} faces, and has {len(cohort)}")
    return Evidence(held_out, cohort, parent, MAX_COHORT, earlier=earlier)


@contextlib.contextmanager
def speaking_of(key: str) -> Iterator[None]:
    """The data's messages name the keys of `train`."""
    try:
        yield
    except FaceletError as error:
        raise FaceletError(str(error).replace("data.path", key).replace("data.dev", "dev")) from None


def _parent(options: ExportOptions, trained: Trained, weights: Path | None, faces: Faces) -> Embedder | None:
    if options.parent:
        parent = find_parent(trained, [locate(options.parent)], faces)
        require(
            parent, f"parent={options.parent} has no int8 ONNX file with thresholds in this model's embedding space"
        )
        return parent
    folders = [weights.parent] if weights and not of_run(weights, "data") else []
    if "init" in trained.training or "compatible_with" in trained.training:
        folders += [Path(name).expanduser() for key in ("init", "compatible_with") if (name := of_run(weights, key))]
        folders += sorted(bundled("zoo").glob("*/"))
    return find_parent(trained, folders, faces)


def refuse_trained_on(training: dict[str, Any], held_out: Faces | None) -> None:
    leaked = held_out and trained_on(training, held_out)
    require(not leaked, "the model was trained on the held-out people's photos: give other people with dev=PATH")


def calibration_of(options: ExportOptions, trained: Trained | None, weights: Path | None) -> Calibration:
    """`weights` is the file that `trained` was read from. An import has none, and some have no PyTorch form."""
    training = trained.training if trained else {"imported": {}}
    with speaking_of("data"):
        faces, held_out = run_data(options, weights, training)
        is_runs_own = held_out and not options.data and held_out.parts is not faces.parts
        shared = check_held_out(faces, held_out) if held_out and is_runs_own else 0.0
    refuse_trained_on(training, held_out)
    may_be_drawn = training.get("synthetic") or "imported" in training  # the files are then marked as synthetic
    require(may_be_drawn or not faces.synthetic, "a model of real faces must be calibrated on real crops")
    parent = _parent(options, trained, weights, held_out or faces) if trained else None
    evidence = dataclasses.replace(evidence_of(options, held_out, faces, parent), shared=shared)
    return Calibration(faces, evidence, options.crops, options.finetune)
