"""`facelet evaluate`."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from facelet.commands.options import parse
from facelet.data.datasets import drawn_faces, open_faces
from facelet.data.settings import changed_keys, refuse_idle
from facelet.evaluation.camera import CAMERAS, open_camera
from facelet.evaluation.distance import Goal
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.identity import SuitePath, shortest_labels
from facelet.evaluation.leaks import refuse_test_data
from facelet.evaluation.models import Model, StatedPreprocessing, open_models
from facelet.evaluation.results import TABLE, Result, read_results, record, result_outputs
from facelet.evaluation.splits import find_matcher, needs_threshold, score, split_name
from facelet.evaluation.suites import Suite, dev_path, open_suite
from facelet.evaluation.table import all_tables, as_markdown
from facelet.evaluation.trial import Trial, read_groups
from facelet.runtime.engines import MAX_THREADS
from facelet.runtime.errors import require
from facelet.runtime.files import data_folder
from facelet.runtime.probe import latencies, machine, where


@dataclass
class _Scoring:
    model: list[str] = field(default_factory=list)
    """Exported files or folders of them, runs, checkpoints, zoo models, eigenfaces, or presets such as edgeface_xxs."""
    suite: list[str] = field(default_factory=lambda: ["lfw"])
    """lfw, cfp_fp, cfp_ff, cplfw, calfw, vggface2_pose, pose, strangers, dev, dev_pose, dev_profiles, synthetic, or the
    path of a .bin pack, a pair list or identity folders. Add @16 (pixels), @dark, @angle, @distance, @identify,
    @strangers or @disguised for a split. Empty only times."""
    out: str = "results"
    images: str | None = None
    """Where the suite's photos are, if not in FACELET_DATA or beside the pair list."""
    groups: str | None = None
    """A CSV of person and one or more groups, to break every suite down by."""
    mirror: bool = False
    """Add each mirror image's embedding, as papers do and devices do not."""
    far: float = 1e-3
    """The false-accept rate whose threshold pose, distance, identification and groups are judged at."""
    dev: str | None = None
    """Identity folders to fit that threshold on, for a model that ships none. By default the CelebA dev set."""
    camera: list[str] = field(default_factory=lambda: list(CAMERAS))
    """Presets, or WIDTH:FOV:HEIGHT in pixels, degrees and metres."""
    tar: float = 90.0
    """The TAR that a model must hold at its furthest distance."""
    metres: float = 3.0
    """The distance to size a camera for."""
    probes: int = 600
    """Genuine pairs at each distance."""
    threads: int = 1
    seconds: float = 1.0
    """Of timing for each model. Zero skips it."""
    backbone: str | None = None
    """module:callable of a backbone of your own. Naming it allows the import."""
    fit: str | None = None
    """Crops that eigenfaces are fitted on. By default CelebA's training set."""


@dataclass
class EvaluateOptions(StatedPreprocessing, _Scoring):
    """Score models on suites, time them side by side, and write JSON and Markdown tables."""

    def __post_init__(self) -> None:
        require(self.model, "model= is needed")
        self.preprocessing()
        for name, (low, high) in {
            "seconds": (0, 600),
            "threads": (1, MAX_THREADS),
            "far": (1e-5, 1e-2),
            "tar": (1, 100),
            "metres": (0.1, 1000),
            "probes": (1, 6000),
        }.items():
            require(
                low <= getattr(self, name) <= high, f"{name} must be from {low} to {high}, not {getattr(self, name)}"
            )


def _models(options: EvaluateOptions, synthetic: bool) -> list[Model]:
    names = [name for name in options.model if name != "eigenfaces"]
    models = open_models(names, options.preprocessing(), custom=options.backbone, threads=options.threads)
    if names != options.model:
        from facelet.evaluation.eigenfaces import eigenfaces

        drawn = synthetic and not options.fit
        training = (
            drawn_faces(range(60))
            if drawn
            else open_faces(options.fit or data_folder() / "celeba" / "train-*.zip", "fit")
        )
        refuse_test_data(training)
        models.append(eigenfaces(training))
    return models


def _refuse_idle(options: EvaluateOptions, models: list[Model], splits: list[tuple[str, str]]) -> None:
    foreign = any("preprocessing" in model.facts and not model.facts.get("preset") for model in models)
    fitted = options.mirror or not all(model.metadata and model.metadata.thresholds for model in models)
    distance = any(split == "distance" for _, split in splits)
    idle = {
        "mean std bgr": None if foreign else "on these models, which bring their own preprocessing",
        "camera tar metres probes": None if distance else "without a suite@distance",
        "images groups mirror far dev": None if splits else "without a suite",
        "dev": None if fitted else "on files that ship thresholds (`facelet export dev=` fits those again)",
        "fit": None if "eigenfaces" in options.model else "without model=eigenfaces",
        "backbone": None if any("code" in model.facts for model in models) else "without weights of that backbone",
    }
    refuse_idle(changed_keys(options), idle)


def _open_suites(sources: list[str], images: Path | None) -> dict[str, Suite]:
    """Folders and lists of one name get as much of their path as tells them apart."""
    suites = {source: open_suite(source, images) for source in sources}
    names = shortest_labels(
        SuitePath(suite.name, Path(source).expanduser().resolve()) for source, suite in suites.items()
    )
    return {
        source: replace(suite, name=names[SuitePath(suite.name, Path(source).expanduser().resolve())])
        for source, suite in suites.items()
    }


def run_evaluate(options: EvaluateOptions) -> list[Result]:
    goal = Goal({name: open_camera(name) for name in options.camera}, options.tar, options.metres, options.probes)
    groups = read_groups(Path(options.groups).expanduser()) if options.groups else ()
    splits = [split_name(name) for name in options.suite]
    synthetic = set(dict(splits)) == {"synthetic"}
    outputs = result_outputs(Path(options.out).expanduser())
    models = _models(options, synthetic)  # before the suites, which may take minutes to prepare
    _refuse_idle(options, models, splits)
    suites = _open_suites(list(dict(splits)), Path(options.images) if options.images else None)
    needed = bool(groups or options.dev) or any(needs_threshold(suites[name], split) for name, split in splits)

    @functools.cache
    def held_out() -> Suite | None:
        if synthetic and not options.dev:
            return Suite("other synthetic people", drawn_faces(range(800_000, 800_060)))
        return open_suite(options.dev or "dev") if options.dev or dev_path().exists() else None

    def scores(model: Model) -> dict[str, Any]:
        embeddings, scored = Embeddings(model, mirror=options.mirror), {}
        embeddings.load()
        matcher, origin = find_matcher(embeddings, held_out if needed else None) or (None, None)
        require(
            matcher or not needed, f"{model.label} ships no threshold: give dev=PATH, identity folders to fit one on"
        )
        point = matcher and {"far": options.far, "cosine": round(matcher.threshold(options.far), 4), "from": origin}
        for name, split in splits:
            suite = suites[name]
            own_groups = groups or (read_groups(suite.groups) if suite.groups else ())
            label = suite.name + f"@{split}" * bool(split) + "+mirror" * options.mirror
            scored[label] = score(Trial(embeddings, suite, matcher, options.far, own_groups), split, goal)
            scored[label]["threshold"] = point
        embeddings.save()
        return scored

    calls, results = [model.timed_call for model in models], []
    for model, timing in zip(
        models, latencies(calls, options.seconds) if options.seconds else [{}] * len(calls), strict=True
    ):
        latency = timing | machine() | {"engine": model.engine, "threads": options.threads}
        timed = {where(latency, options.threads): latency} if timing else {}
        results.append(record(outputs, model.facts, suites=scores(model), latency=timed))
    outputs.write({TABLE: as_markdown(all_tables(read_results(outputs.folder)))})
    return results


def main(arguments: list[str]) -> None:
    options = parse(EvaluateOptions, arguments)
    print(f"{as_markdown(all_tables(run_evaluate(options)))}Results are in {options.out}.")
