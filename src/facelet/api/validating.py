"""`validate`."""

import dataclasses
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from facelet.api.keys import field_names, flattened, options_of, own_options, taken
from facelet.api.results import Results
from facelet.api.shown import guarded
from facelet.data.settings import changed_keys, refuse_idle
from facelet.device.limits import Limits
from facelet.device.reports import TargetReport
from facelet.device.targets import TARGETS, Target
from facelet.device.targets.ethos_u import EthosU
from facelet.device.targets.ssh import Ssh
from facelet.device.validate import validate as run_on_target
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.formats import Table
from facelet.evaluation.models import Model, open_model
from facelet.evaluation.records import dumped
from facelet.evaluation.result_files import record, result_outputs
from facelet.evaluation.results import read_result, stored_suite
from facelet.evaluation.scoring import protocol_for, score
from facelet.evaluation.suites import open_suite
from facelet.evaluation.trial import Trial
from facelet.models.stated import StatedPreprocessing
from facelet.report.tables import target_row
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.files import StrPath
from facelet.runtime.images import Pixels
from facelet.runtime.plugins import imported
from facelet.runtime.probe import where
from facelet.runtime.shapes import fit

if TYPE_CHECKING:
    from facelet.training.config import TrainConfig

_UNTRAINED = ("experiment", "backbone", "size", "channels")


@dataclass
class _Validating:
    model: list[str] = field(default_factory=list)
    """Exported files, folders of them, zoo models, or presets such as edgeface_xxs."""
    target: str | None = None
    """local (the default), ssh, adb, tflite-micro, ethos-u, qemu, or your own as target._target_=MODULE.CLASS."""
    suite: str | None = None
    """With target=ssh: also score this suite on the board. Its crops are sent there."""
    out: str = "results"
    size: str | None = None
    """The input of a third party's file with symbolic sizes, or of an untrained network."""


@dataclass
class ValidateOptions(StatedPreprocessing, Limits, _Validating):
    """Run exported files on a target, check their outputs against the host's, and record time and memory.

    To try a network before training it, give experiment=NAME, or backbone=, backbone.KEY= and size=, for model=.
    """


class Validation(Results):
    """The files' results. After a search within limits, `command` trains the network that was found."""

    command: str | None = None
    train_keys: dict[str, Any] | None = None
    """The same, as keywords of `train`, to which the data remains to be added."""


class _Validated(NamedTuple):
    model: Model
    report: TargetReport
    label: str
    path: Path


def _target(keys: dict[str, Any], default: str) -> tuple[Target, str]:
    """And its name. `keys` loses the target's own."""
    own = {key.removeprefix("target."): keys.pop(key) for key in list(keys) if key.startswith("target.")}
    name = own.pop("_target_", None) or keys.pop("target", None) or default
    if name in TARGETS:
        kind = TARGETS[name]
    else:
        require("." in name or ":" in name, f"target={name} is not one of {', '.join(TARGETS)}")
        kind = imported(name, "target")
        require(isinstance(kind, type) and issubclass(kind, Target), f"target={name} is not a Target")
    target = own_options(kind, own | taken(keys, field_names(kind)), "target")
    others = " ".join(key for each in TARGETS.values() for key in field_names(each))
    refuse_idle(keys, {others: f"with target={name}", "suite": None if kind is Ssh else f"with target={name}"})
    return target, name


def _scored_on_board(model: Model, board: Ssh, name: str, engine: str) -> dict[str, dict[str, Any]]:
    def raw(crops: Pixels) -> Floats:
        assert model.embedder
        outputs = board.run(model.embedder, fit(crops, model.embedder.shape), timed=False).outputs
        assert outputs is not None
        return outputs

    suite = open_suite(name)
    require(not protocol_for(suite).needs_threshold, f"suite={name} is not a suite of pairs")
    stored = stored_suite(score(Trial(Embeddings(Model(model.facts, engine, raw, lambda: None)), suite)))
    del stored["features"]  # those are the host's
    return {suite.name: stored}


def _models(options: ValidateOptions, sources: list[str], target: Target, name: str) -> list[Model]:
    models = []
    for source in sources:
        stated = options.preprocessing(options.size)
        found = open_model(source, stated, wanted=lambda file: file.name.endswith(target.endings), files_only=True)
        require(found, f"model={source} has no exported file for target={name}: run facelet export first")
        models += found
    foreign = any(model.facts.preprocessing and not model.facts.preset for model in models)
    idle = {"mean std bgr output size": None if foreign else "on these models, which bring their own preprocessing"}
    refuse_idle(changed_keys(options), idle)
    return models


def _validate_files(options: ValidateOptions, sources: list[str], target: Target, name: str) -> list[_Validated]:
    """Only what a real device measured goes into the tables' latency columns."""
    outputs = result_outputs(Path(options.out).expanduser())
    found = []
    for model in _models(options, sources, target, name):
        assert model.embedder
        report = run_on_target(model.embedder, target, name)
        if options.suite and isinstance(target, Ssh):
            report.suites = _scored_on_board(model, target, options.suite, report.engine)
        place = where(report.device, report.threads) if report.threads else report.device
        timing = report.latency if report.kind == "measured" else None
        latency = {}
        if timing and timing.median_ms is not None:
            machine = {key: getattr(report, key) for key in ("device", "design", "engine", "threads", "features")}
            latency[place] = dumped(dataclasses.replace(timing, **machine))
        label = f"{name}: {place}"
        stored = dumped(dataclasses.replace(report, latency=timing))
        found.append(
            _Validated(model, report, label, record(outputs, model.facts, targets={label: stored}, latency=latency))
        )
    return found


def _notes(found: list[_Validated]) -> list[str]:
    times = {(each.model.facts.name, each.model.facts.kind): each.report.milliseconds for each in found}
    lines = []
    for model, report, _, _ in found:
        if left := report.delegation.left:
            advice = ": facelet export rewrites PReLU, given the float model" if "PRELU" in map(str.upper, left) else ""
            lines.append(f"{model.label} leaves {', '.join(left)} to slow kernels{advice}.")
        twin = times.get((model.facts.name, f"float.{model.facts.format}"))
        if twin and report.milliseconds and report.milliseconds > twin:
            lines.append(f"{model.label} is slower than float here, by {report.milliseconds / twin:.1f}x.")
    if any(each.report.kind == "loopback" for each in found):
        lines.append("That host is this machine, so its times are not recorded as a device's.")
    return lines


def _fitted(config: "TrainConfig", given: dict[str, Any], limits: Limits, target: Target, name: str) -> dict[str, Any]:
    """The keys that make the largest network that fits. A width or size that was `given` stays."""
    from facelet.export.budget import Search

    require(target.gives_time or not limits.max_ms, f"max_ms needs a target that tells the time, and {name} does not")
    own_memory = isinstance(target, EthosU)
    asks = limits.max_ms or own_memory
    search = Search(limits, (lambda file: run_on_target(Embedder(file), target, name)) if asks else None, own_memory)
    backbone = dataclasses.replace(config.backbone, pretrained=None)
    any_width = "backbone.width" not in given and not backbone.model
    found = search.largest(backbone, config.shape, any_width=any_width, any_size="size" not in given)
    keys: dict[str, Any] = {"size": found.shape.size}
    if any_width:
        keys["backbone.width"] = found.backbone.width
    if found.backbone.min_channels:
        keys["backbone.min_channels"] = found.backbone.min_channels
    return given | keys


@guarded
def validate(model: StrPath | Sequence[StrPath] | None = None, **keys: Any) -> Validation:
    """Run exported files, or an untrained network, on a target. Gives a result for each file.

    The keys are the fields of `ValidateOptions` and of the target.
    """
    keys = flattened(keys)
    network = {key: keys.pop(key) for key in list(keys) if key.split(".")[0] in _UNTRAINED and not model}
    limited = any(key in keys for key in ("max_flash", "max_arena")) and "max_ms" not in keys
    target, name = _target(keys, "tflite-micro" if limited else "local")
    options = options_of(ValidateOptions, keys | {"model": model})
    options.check_limits()
    require(not (options.model and options.has_limits), "limits find a network before it is trained: leave out model=")
    wanted = (
        "give model=PATH, or an untrained network as experiment=NAME or backbone=NAME, or a limit such as max_flash=KB"
    )
    require(options.model or network or options.has_limits, wanted)
    refuse_idle(changed_keys(options), {"kernels": None if options.max_arena else "without max_arena="})
    train_keys = None
    with tempfile.TemporaryDirectory() as scratch:
        if not options.model:
            from facelet.api.overrides import composed
            from facelet.export.untrained import export_untrained

            if options.has_limits:
                if not any(key in network for key in ("experiment", "backbone", "backbone.name", "backbone._target_")):
                    network = {"backbone": "faceletnet"} | network
                network = _fitted(composed(network), network, options, target, name)
                train_keys = network | {"head": "none", "teacher.path": "facelet_s", "augment": "strong"}
            config = composed(network)
            backbone = dataclasses.replace(config.backbone, pretrained=None)
            label = config.name or f"{backbone.label}_{config.shape}" + (
                "" if backbone.model else f"_{backbone.activation}"
            )
            export_untrained(label, backbone, config.shape, Path(scratch))
        found = _validate_files(options, options.model or [scratch], target, name)
    notes, command = _notes(found), None
    if train_keys:
        words = [f"{key}={value}" for key, value in train_keys.items()]
        command = shlex.join(["facelet", "train", *words, "data.path=PHOTOS"])
        notes.append("That is the largest that fits, with room for the 40 KB that a trained file carries besides.")
    rows = [target_row(each.model.facts, each.report, each.label) for each in found]
    results = [read_result(each.path, known_only=True) for each in found]
    validation = Validation(Path(options.out).expanduser(), results, [Table.of("", rows, "\n".join(notes))])
    validation.command = command
    validation.train_keys = train_keys
    return validation
