"""`study`."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure
from omegaconf import DictConfig, OmegaConf

from facelet.api.export_options import ExportOptions
from facelet.api.grid import Planned, Steps, plan
from facelet.api.keys import field_names, flattened, options_of, plain, taken
from facelet.api.overrides import is_group, override_key, overrides_of, written
from facelet.api.shown import Shown, guarded
from facelet.evaluation.formats import Table
from facelet.evaluation.results import read_result
from facelet.evaluation.scoring import split_name
from facelet.evaluation.suites import open_suite
from facelet.report.page import PAGE, report_outputs, write_report
from facelet.report.study import TITLE, Cell, study_plot, study_tables
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import bundled
from facelet.runtime.probe import latencies, processor, where
from facelet.training.compose import LIST_KEYS
from facelet.training.sweep import run_with_hydra

_EVALUATE_KEYS = ("suite", "images", "mirror")
_TIMED_TOGETHER = 32


@dataclass
class StudyOptions:
    """Train, export and evaluate each cell of a grid, and write one table with mean ± sd over seeds.

    Any other key is one of `facelet train`, and KEY=A,B varies it. export.KEY= goes to `facelet export`.
    hydra/launcher=slurm makes each cell a job. The same command resumes, and tries failed cells again.
    """

    study: str | None = None
    """A YAML file of such keys, or the name of one in configs/study. Keys that you give override it."""
    suite: list[str] = field(default_factory=lambda: ["lfw"])
    images: str | None = None
    mirror: bool = False
    """These three are as in `facelet evaluate`."""
    format: str = "tflite"
    """Whose float and int8 files are scored and timed: tflite or onnx."""
    seconds: float = 0.5
    """Of timing for each file, here and side by side, once all cells have ended. Zero skips it."""
    out: str = "study"
    config_dir: str | None = None
    """A folder with config groups of your own."""

    def __post_init__(self) -> None:
        require(self.format in ("tflite", "onnx"), f"format must be tflite or onnx, not {self.format}")
        require(0 <= self.seconds <= 600, f"seconds must be from 0 to 600, not {self.seconds}")
        require(self.suite, "suite= is needed")


@dataclass(repr=False)
class Study(Shown):
    folder: Path
    cells: list[Cell]
    by_title: dict[str, Table]
    plot: Figure | None

    @property
    def failed(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.failure]

    @property
    def page(self) -> Path:
        return self.folder / PAGE

    def tables(self) -> list[Table]:
        return [table for title, table in self.by_title.items() if title != "Cells"]


def _of_study_file(name: str) -> dict[str, str]:
    """As they would be typed."""
    path = Path(name).expanduser()
    named = {each.stem: each for each in (bundled("configs") / "study").glob("*.yaml")}
    require(path.is_file() or name in named, f"study={name} is no file, nor one of {', '.join(named)}")
    try:
        stored = OmegaConf.load(path if path.is_file() else named[name])
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise FaceletError(f"study={name} is not YAML in UTF-8: {' '.join(str(error).split())}") from None
    require(stored and isinstance(stored, DictConfig), f"study={name} must map keys to values")
    keys = flattened(dict(OmegaConf.to_container(stored)))  # type: ignore[arg-type]
    return {key: _as_typed(value) for key, value in keys.items()}


def _as_typed(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_typed, value))
    return "null" if value is None else str(value)


def _cells(planned: list[Planned], steps: Steps, seconds: float) -> list[Cell]:
    files = [(steps.finished(each.config) if each.config else None) or [] for each in planned]
    paths = list(dict.fromkeys(file for own in files for file, _ in own)) if seconds else []
    times: dict[Path, float] = {}
    for start in range(0, len(paths), _TIMED_TOGETHER):
        together = paths[start : start + _TIMED_TOGETHER]
        timings = latencies([Embedder(path).timed_call() for path in together], seconds)
        times |= {path: timing["median_ms"] for path, timing in zip(together, timings, strict=True)}
    cells = []
    for each, own in zip(planned, files, strict=True):
        results, milliseconds = {}, {}
        for file, stored in own:
            result = read_result(stored, known_only=True)
            results[result.model.precision] = result
            if file in times:
                milliseconds[result.model.precision] = times[file]
        failure = None if own else steps.failure(each.config) if each.config else each.fault
        cells.append(Cell(each.varying, results, milliseconds, failure))
    return cells


def study_of_texts(texts: dict[str, Any], overrides: list[str] | None = None) -> Study:
    """`texts` are keys as a command line gives them. `overrides` are further ones, in Hydra's grammar."""
    keys = (_of_study_file(str(plain(texts["study"]))) if texts.get("study") else {}) | texts
    options = options_of(StudyOptions, taken(keys, field_names(StudyOptions)))
    exporting = {key.removeprefix("export."): plain(keys.pop(key)) for key in list(keys) if key.startswith("export.")}
    evaluating = {key: value for key in _EVALUATE_KEYS if (value := getattr(options, key))}
    options_of(ExportOptions, exporting)  # a mistake is told before the first hour of training
    require(not {"out", "name", "checkpoint"} & set(exporting), "a study names and places its exports itself")
    for name in options.suite:
        open_suite(split_name(name)[0], Path(options.images).expanduser() if options.images else None)
    out = Path(options.out).expanduser().absolute()
    report_outputs(out).check([PAGE, "report.md", "study.csv", "study.tex", "study.pdf"])

    given = {each.partition("=")[0].lstrip("+") for each in overrides or ()}
    arguments = overrides_of({}, options.config_dir)
    arguments += [f"{key}={value}" for key, value in keys.items() if key not in given] + (overrides or [])
    planned = plan(arguments)
    steps = Steps(out, options.format, exporting, evaluating)
    if any(cell.config and not steps.finished(cell.config) for cell in planned):

        def job(raw: DictConfig) -> None:
            steps.run(raw)

        run_with_hydra(job, ["--multirun", f"hydra.sweep.dir={written(str(out / 'jobs'))}", *arguments])

    cells = _cells(planned, steps, options.seconds)
    require(any(cell.results for cell in cells), f"every cell failed, the first because {cells[0].failure}")
    timed_on = where(processor(), 1) if options.seconds else None
    tables = study_tables(cells, timed_on)
    plot = study_plot(cells, timed_on)
    extra = {}
    if plot:
        plot.savefig(content := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        extra["study.pdf"] = content.getvalue()
    write_report(out, tables, {TITLE: plot} if plot else {}, extra=extra)
    return Study(Path(options.out).expanduser(), cells, {table.title: table for table in tables}, plot)


@guarded
def study(**keys: Any) -> Study:
    """Train, export and evaluate each cell of a grid, and write one report.

    A list varies a key of `train`: `study(head=["arcface", "triplet"], seed=[0, 1], suite="lfw")`. A value that is a
    list itself goes in one more: `together=[["facelet_xs"]]`. The other keys are the fields of `StudyOptions`.
    """
    keys = flattened(plain(keys))
    own = taken(keys, [key for key in keys if key in field_names(StudyOptions) or key.startswith("export.")])
    folder = own.get("config_dir")
    swept = taken(keys, [key for key, value in keys.items() if isinstance(value, list) and key not in LIST_KEYS])
    overrides = [each for each in overrides_of(keys, folder) if not each.startswith("hydra.searchpath")]
    for key, values in swept.items():
        texts = map(str if is_group(key, folder) else written, values)
        overrides.append(f"{override_key(key, folder)}={','.join(texts)}")
    return study_of_texts(own, overrides)
