"""`facelet evaluate`."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facelet.commands.options import parse
from facelet.data.datasets import drawn_faces, open_faces
from facelet.evaluation.camera import CAMERAS, open_camera
from facelet.evaluation.distance import Goal
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.models import Model, open_models
from facelet.evaluation.results import Result, read_results, record
from facelet.evaluation.splits import find_matcher, needs_threshold, score, split_name
from facelet.evaluation.suites import Suite, dev_path, open_suite, refuse_test_data
from facelet.evaluation.table import all_tables, as_markdown
from facelet.evaluation.trial import Trial, read_groups
from facelet.runtime.embedder import Preprocessing
from facelet.runtime.errors import require
from facelet.runtime.files import data_folder, write_atomic
from facelet.runtime.probe import latencies, machine, where


@dataclass
class EvaluateOptions:
    """Score models on suites, time them side by side, and write JSON and Markdown tables."""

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
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    bgr: bool = False
    """A third party's file takes (pixel - mean) / std, with one or three values each, in RGB or BGR order."""
    backbone: str | None = None
    """module:callable of a backbone of your own. Naming it allows the import."""
    fit: str | None = None
    """Crops that eigenfaces are fitted on. By default CelebA's training set."""

    def __post_init__(self) -> None:
        require(self.model, "model= is needed")
        require({len(self.mean), len(self.std)} <= {0, 1, 3}, "mean and std need one or three values")
        require(all(self.std), "std must not be zero")
        for name, (low, high) in {
            "seconds": (0, 600),
            "far": (1e-5, 1e-2),
            "tar": (1, 100),
            "metres": (0.1, 1000),
            "probes": (1, 6000),
        }.items():
            require(
                low <= getattr(self, name) <= high, f"{name} must be from {low} to {high}, not {getattr(self, name)}"
            )


def _models(options: EvaluateOptions, synthetic: bool) -> list[Model]:
    stated = options.mean or options.std or options.bgr
    preprocessing = (
        Preprocessing(tuple(options.mean or [0.0]), tuple(options.std or [1.0]), options.bgr) if stated else None
    )
    names = [name for name in options.model if name != "eigenfaces"]
    models = open_models(names, preprocessing, custom=options.backbone, threads=options.threads)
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


def run_evaluate(options: EvaluateOptions) -> list[Result]:
    goal = Goal({name: open_camera(name) for name in options.camera}, options.tar, options.metres, options.probes)
    groups = read_groups(Path(options.groups).expanduser()) if options.groups else ()
    splits = [split_name(name) for name in options.suite]
    synthetic = set(dict(splits)) == {"synthetic"}
    models = _models(options, synthetic)  # before the suites, which may take minutes to prepare
    suites = {name: open_suite(name, Path(options.images) if options.images else None) for name in dict(splits)}
    needed = bool(groups) or any(needs_threshold(suites[name], split) for name, split in splits)

    @functools.cache
    def held_out() -> Suite | None:
        if synthetic and not options.dev:
            return Suite("other synthetic people", drawn_faces(range(800_000, 800_060)))
        return open_suite(options.dev or "dev") if options.dev or dev_path().exists() else None

    out, results = Path(options.out).expanduser(), []
    timings = (
        latencies([model.timed_call for model in models], options.seconds) if options.seconds else [{}] * len(models)
    )
    for model, timing in zip(models, timings, strict=True):
        embeddings, scored = Embeddings(model, mirror=options.mirror), {}
        embeddings.load()
        matcher, origin = find_matcher(embeddings, held_out if needed else None) or (None, None)
        point = matcher and {"far": options.far, "cosine": round(matcher.threshold(options.far), 4), "from": origin}
        require(point or not needed, f"{model.label} ships no threshold: give dev=PATH, identity folders to fit one on")
        for name, split in splits:
            listed = suites[name].groups
            trial = Trial(
                embeddings, suites[name], matcher, options.far, groups or (read_groups(listed) if listed else ())
            )
            label = suites[name].name + f"@{split}" * bool(split) + "+mirror" * options.mirror
            scored[label] = score(trial, split, goal) | {"threshold": point}
        embeddings.save()
        latency: dict[str, Any] = timing | machine() | {"engine": model.engine, "threads": options.threads}
        results.append(
            record(
                out,
                model.label,
                model.facts,
                suites=scored,
                latency={where(latency, options.threads): latency} if timing else {},
            )
        )
    write_atomic(out / "table.md", as_markdown(all_tables(read_results(out))))
    return results


def main(arguments: list[str]) -> None:
    options = parse(EvaluateOptions, arguments)
    print(f"{as_markdown(all_tables(run_evaluate(options)))}Results are in {options.out}.")
