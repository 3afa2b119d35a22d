"""`evaluate`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from facelet.api.keys import field_names, flattened, options_of, own_options, taken
from facelet.api.results import Results
from facelet.api.shown import guarded
from facelet.data.datasets import drawn_faces, open_faces
from facelet.data.settings import changed_keys, refuse_idle
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.formats import as_markdown
from facelet.evaluation.identity import SuitePath, shortest_labels
from facelet.evaluation.leaks import refuse_test_data
from facelet.evaluation.models import Model, open_model
from facelet.evaluation.protocols import PROTOCOLS, Protocol, name_of, own_protocol
from facelet.evaluation.protocols.base import ThresholdUsed
from facelet.evaluation.result_files import TABLE, record, result_outputs
from facelet.evaluation.results import read_result, read_results, stored_suite
from facelet.evaluation.scoring import find_matcher, protocol_for, score, split_name
from facelet.evaluation.suites import Suite, dev_path, open_suite
from facelet.evaluation.trial import Groups, Trial, read_groups
from facelet.models.stated import StatedPreprocessing
from facelet.report.tables import all_tables
from facelet.runtime.engines import MAX_THREADS
from facelet.runtime.errors import require
from facelet.runtime.files import StrPath, data_folder
from facelet.runtime.probe import latencies, machine, where


@dataclass
class _Scoring:
    model: list[str] = field(default_factory=list)
    """Exported files or folders of them, runs, checkpoints, zoo models, eigenfaces, or presets such as edgeface_xxs."""
    suite: list[str] = field(default_factory=lambda: ["lfw"])
    """lfw, cfp_fp, cfp_ff, cplfw, calfw, vggface2_pose, pose, strangers, dev, dev_pose, dev_profiles, synthetic, or the
    path of a .bin pack, a pair list or identity folders. Add @16 (pixels), @dark, @angle, @profiles, @distance,
    @identify, @strangers or @disguised for a split. Empty only times."""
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
    threads: int = 1
    seconds: float = 1.0
    """Of timing for each model. Zero skips it."""
    backbone: str | None = None
    """module:callable of a backbone of your own. Naming it allows the import."""
    fit: str | None = None
    """Crops that eigenfaces are fitted on. By default CelebA's training set."""
    size: str | None = None
    """The input of a third party's file with symbolic sizes: 160, or 112x96. By default 112."""


@dataclass
class EvaluateOptions(StatedPreprocessing, _Scoring):
    """Score models on suites, time them side by side, and write JSON and Markdown tables.

    protocol._target_=MODULE.CLASS, with its own protocol.KEY=, scores the suites that have no split in your own way.
    """

    def __post_init__(self) -> None:
        require(self.model, "model= is needed")
        require(0 <= self.seconds <= 600, f"seconds must be from 0 to 600, not {self.seconds}")
        require(1 <= self.threads <= MAX_THREADS, f"threads must be from 1 to {MAX_THREADS}, not {self.threads}")
        require(1e-5 <= self.far <= 1e-2, f"far must be from 1e-05 to 0.01, not {self.far}")
        self.preprocessing()


@dataclass(frozen=True)
class _Question:
    label: str
    suite: Suite
    protocol: Protocol[Any]


def _models(options: EvaluateOptions, synthetic: bool) -> list[Model]:
    stated = options.preprocessing(options.size)
    models = [
        model
        for name in options.model
        if name != "eigenfaces"
        for model in open_model(name, stated, custom=options.backbone, threads=options.threads)
    ]
    if "eigenfaces" in options.model:
        from facelet.evaluation.eigenfaces import eigenfaces

        if synthetic and not options.fit:
            training = drawn_faces(range(60))
        else:
            training = open_faces(options.fit or data_folder() / "celeba" / "train-*.zip", "fit")
        refuse_test_data(training)
        models.append(eigenfaces(training))
    return models


def _refuse_idle(options: EvaluateOptions, models: list[Model]) -> None:
    foreign = any(model.facts.preprocessing and not model.facts.preset for model in models)
    fitted = options.mirror or not all(model.metadata and model.metadata.thresholds for model in models)
    idle = {
        "mean std bgr output size": None if foreign else "on these models, which bring their own preprocessing",
        "images groups mirror far dev": None if options.suite else "without a suite",
        "dev": None if fitted else "on files that ship thresholds (`facelet export dev=` fits those again)",
        "fit": None if "eigenfaces" in options.model else "without model=eigenfaces",
        "backbone": None if any(model.facts.code for model in models) else "without weights of that backbone",
    }
    refuse_idle(changed_keys(options), idle)


def _configured_protocols(keys: dict[str, Any]) -> tuple[dict[str, Protocol[Any]], str]:
    """Those whose settings are in `keys`, which loses them. Also gives the name of the user's own, if there is one."""
    own = {key.removeprefix("protocol."): keys.pop(key) for key in list(keys) if key.split(".")[0] == "protocol"}
    configured: dict[str, Protocol[Any]] = {}
    for name, protocol in PROTOCOLS.items():
        if "." not in name and (settings := taken(keys, field_names(protocol))):
            configured[name] = options_of(protocol, settings)
    if not own:
        return configured, ""
    target = own.pop("_target_", None) or own.pop("protocol", None)
    require(target, "protocol needs a _target_")
    protocol = own_protocol(target)
    return configured | {name_of(protocol): own_options(protocol, own, "protocol")}, name_of(protocol)


def _questions(options: EvaluateOptions, configured: dict[str, Protocol[Any]], usual_split: str) -> list[_Question]:
    """Folders and lists of one name get as much of their path as tells them apart."""
    splits = [(source, split or usual_split) for source, split in map(split_name, options.suite)]
    images = Path(options.images).expanduser() if options.images else None
    suites = {source: open_suite(source, images) for source, _ in splits}
    paths = {source: SuitePath(suite.name, Path(source).expanduser().resolve()) for source, suite in suites.items()}
    names = shortest_labels(paths.values())
    suites = {source: replace(suite, name=names[paths[source]]) for source, suite in suites.items()}
    questions = []
    for source, split in splits:
        label = suites[source].name + (f"@{split}" if split else "") + ("+mirror" if options.mirror else "")
        protocol = configured.get(split) or protocol_for(suites[source], split)
        questions.append(_Question(label, suites[source], protocol))
    return questions


class _Scorer:
    def __init__(self, options: EvaluateOptions, questions: list[_Question], groups: Groups, synthetic: bool) -> None:
        self.options = options
        self.questions = questions
        self.groups = groups
        self.synthetic = synthetic
        self.needs_threshold = bool(groups or options.dev) or any(each.protocol.needs_threshold for each in questions)

    @functools.cached_property
    def held_out(self) -> Suite | None:
        """For a model that ships no threshold."""
        if self.synthetic and not self.options.dev:
            return Suite("other synthetic people", drawn_faces(range(800_000, 800_060)))
        return open_suite(self.options.dev or "dev") if self.options.dev or dev_path().exists() else None

    def stored_suites(self, model: Model) -> dict[str, dict[str, Any]]:
        if not self.questions:
            return {}
        embeddings = Embeddings(model, mirror=self.options.mirror)
        embeddings.load()
        found = find_matcher(embeddings, (lambda: self.held_out) if self.needs_threshold else None)
        advice = "give dev=PATH, identity folders to fit one on"
        require(found or not self.needs_threshold, f"{model.label} ships no threshold: {advice}")
        matcher = None
        used = None
        far = self.options.far
        if found:
            matcher, source = found
            used = ThresholdUsed(far, round(matcher.threshold(far), 4), source)
        stored = {}
        for question in self.questions:
            suite = question.suite
            groups = self.groups or (read_groups(suite.groups) if suite.groups else ())
            scored = score(Trial(embeddings, suite, matcher, far, groups), question.protocol)
            stored[question.label] = stored_suite(replace(scored, threshold=used))
        embeddings.save()
        return stored


def _timings(models: list[Model], options: EvaluateOptions) -> list[dict[str, dict[str, Any]]]:
    """For each model, its stored latency by place."""
    if not options.seconds:
        return [{} for _ in models]
    described = machine()
    place = where(described["device"], options.threads)
    times = latencies([model.timed_call for model in models], options.seconds)
    return [
        {place: {**timing, **described, "threads": options.threads, "engine": model.engine}}
        for model, timing in zip(models, times, strict=True)
    ]


@guarded
def evaluate(model: StrPath | Sequence[StrPath] | None = None, **keys: Any) -> Results:
    """Score models on suites, and time them side by side. Gives a result for each file.

    A model is a file, an export, a run, a zoo name or a preset. The keys are the fields of `EvaluateOptions`, and those
    of the protocols that the suites ask for.
    """
    keys = flattened(keys)
    given = list(keys)
    configured, own = _configured_protocols(keys)
    options = options_of(EvaluateOptions, keys | {"model": model})
    sources = {split_name(name)[0] for name in options.suite}
    splits = {split_name(name)[1] for name in options.suite}
    for name in set(configured) - splits - {own}:
        refuse_idle(given, {" ".join(field_names(PROTOCOLS[name])): f"without a suite@{name}"})
    groups = read_groups(Path(options.groups).expanduser()) if options.groups else ()
    outputs = result_outputs(Path(options.out).expanduser())
    synthetic = sources == {"synthetic"}
    models = _models(options, synthetic)  # before the suites, which may take minutes to prepare
    _refuse_idle(options, models)
    scorer = _Scorer(options, _questions(options, configured, own), groups, synthetic)
    paths = [
        record(outputs, each.facts, suites=scorer.stored_suites(each), latency=timing)
        for each, timing in zip(models, _timings(models, options), strict=True)
    ]
    outputs.write({TABLE: as_markdown(all_tables(read_results(outputs.folder, known_only=True)))})
    return Results(outputs.folder, [read_result(path, known_only=True) for path in dict.fromkeys(paths)])
