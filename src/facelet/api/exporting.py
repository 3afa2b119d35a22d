"""`export`."""

import re
from pathlib import Path
from typing import Any

from torch import nn

from facelet.api.export_options import (
    ExportOptions,
    calibration_of,
    evidence_of,
    of_run,
    refuse_trained_on,
    speaking_of,
)
from facelet.api.exported import Export
from facelet.api.keys import options_of
from facelet.api.shown import guarded
from facelet.data.datasets import load_held_out
from facelet.data.settings import changed_keys, refuse_idle
from facelet.export import pipeline
from facelet.export.files import export_outputs, exported_weights
from facelet.export.float_only import FloatModel, export_float
from facelet.export.gate import Budget
from facelet.export.refit import refit
from facelet.export.stored import CALIBRATION
from facelet.export.trace import UnsupportedOps, trace
from facelet.models.importers import NotImportable, import_module, import_onnx, onnx_source, safe_name
from facelet.models.presets import PRESETS, is_preset
from facelet.models.stated import open_file
from facelet.models.weights import WEIGHTS, Trained, find_weights, load_trained
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import require
from facelet.runtime.files import StrPath
from facelet.runtime.lookup import locate, model_files

_STATED = "mean std bgr output size"
_INT8_ONLY = "crops finetune min_cosine max_tar_loss layers onnx_batch"


@guarded
def export(checkpoint: StrPath | nn.Module | None = None, **keys: Any) -> Export:
    """Write float and int8 TFLite and ONNX files, run each, and raise if one is not good enough.

    `checkpoint` is a run, weights, an ONNX file, an export or zoo folder, a zoo name or a live module. The keys are the
    fields of `ExportOptions`.
    """
    require(checkpoint is not None, "checkpoint= is needed")
    if isinstance(checkpoint, nn.Module):
        return _export_module(checkpoint, options_of(ExportOptions, keys))
    options = options_of(ExportOptions, keys | {"checkpoint": checkpoint})
    refuse_idle(changed_keys(options), {"channels": "on a file, which says what it takes"})
    source = str(options.checkpoint)
    if is_preset(source):
        refuse_idle(changed_keys(options), {_STATED: "on a preset, which brings its own preprocessing"})
        options.name = options.name or source
        return _export_file(PRESETS[source].open(), options)
    if files := _files_to_refit(locate(source), options):
        return _refit(files, options)
    if path := onnx_source(source):
        return _export_file(open_file(path, options.preprocessing(options.size)), options)
    refuse_idle(changed_keys(options), {_STATED: "on facelet's own weights, which take raw pixels"})
    weights = find_weights(source)
    return _export_trained(load_trained(weights, custom=options.backbone), weights, options)


def _out(options: ExportOptions, name: str, weights: str) -> Path:
    """By default exports/NAME, with the weights' hash added if other weights of that name are there."""
    require(re.fullmatch(r"\w[\w.-]*", name), f"name={name} may hold letters, digits, _, - and . only")
    if options.out:
        out = Path(options.out).expanduser()
    else:
        taken = exported_weights(Path("exports", name)) not in (None, weights)
        out = Path("exports", f"{name}-{weights[:6]}" if taken else name)
    export_outputs(out, name)  # refuses before the data is prepared
    return out


def _export_module(module: nn.Module, options: ExportOptions) -> Export:
    stated = options.preprocessing(options.size)
    require(stated, "state what the module takes with mean=, std= and bgr=: for raw RGB pixels, mean=0 and std=1")
    assert stated
    return _export_trained(import_module(module, stated, options.channels), None, options)


def _export_file(file: Embedder, options: ExportOptions) -> Export:
    if file.metadata:
        refuse_idle(changed_keys(options), {_STATED: "on facelet's own files, which take raw pixels"})
    try:
        trained = import_onnx(file)
        trace(trained.backbone, trained.shape)
    except (NotImportable, UnsupportedOps) as reason:
        name = options.name or (file.metadata.name if file.metadata else safe_name(file.path.stem))
        return _export_float(FloatModel.of_file(file, name), None, None, options, reason)
    return _export_trained(trained, None, options)


def _export_trained(trained: Trained, weights: Path | None, options: ExportOptions) -> Export:
    """`weights` is the file that it was read from, if any."""
    trained.name = options.name or trained.name
    budget = Budget(options.min_cosine, options.max_tar_loss)
    extras = pipeline.Extras(options.layers, options.onnx_batch)
    out = _out(options, trained.name, trained.fingerprint)
    stored = weights and weights.parent / CALIBRATION
    if stored and stored.exists() and options.data is None and not of_run(weights, "data"):
        idle = {"dev cohort parent earlier crops finetune": "on a stored calibration, without data="}
        refuse_idle(changed_keys(options), idle)
        return Export.of(out, pipeline.export(trained, out, stored, budget, extras))
    try:
        trace(trained.backbone, trained.shape)
    except UnsupportedOps as reason:
        return _export_float(FloatModel.of_weights(trained), trained, weights, options, reason)
    return Export.of(out, pipeline.export(trained, out, calibration_of(options, trained, weights), budget, extras))


def _export_float(
    model: FloatModel, trained: Trained | None, weights: Path | None, options: ExportOptions, reason: Exception
) -> Export:
    refuse_idle(changed_keys(options), {_INT8_ONLY: f"on a model that stays float ({reason})"})
    out = _out(options, model.metadata.name, model.metadata.weights)
    return Export.of(out, export_float(model, out, calibration_of(options, trained, weights), str(reason)))


def _files_to_refit(folder: Path, options: ExportOptions) -> list[Path]:
    is_export = folder.is_dir() and not (folder / "config.yaml").exists()
    only_thresholds = options.data is None and (options.dev or options.cohort or not (folder / WEIGHTS).exists())
    return model_files(folder) if is_export and only_thresholds else []


def _refit(files: list[Path], options: ExportOptions) -> Export:
    idle = {f"name parent {_INT8_ONLY} {_STATED}": "on a refit, which keeps the weights (data= quantizes again)"}
    refuse_idle(changed_keys(options), idle)
    require(options.dev, "a refit needs held-out people: give dev=PATH")
    before = Embedder(files[0])
    assert before.metadata
    out = _out(options, before.metadata.name, before.space)
    with speaking_of("dev"):
        held_out = load_held_out(options.dev)
    refuse_trained_on(before.metadata.source["training"], held_out)
    folder = files[0].parent
    trained = load_trained(folder, custom=options.backbone) if (folder / WEIGHTS).exists() else None
    evidence = evidence_of(options, held_out, None, before if before.metadata.thresholds else None)
    return Export.of(out, refit(files, out, evidence, trained))
