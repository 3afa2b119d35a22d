"""`facelet evaluate`."""

from dataclasses import dataclass, field
from pathlib import Path

from facelet.commands.options import parse
from facelet.evaluation.models import open_models
from facelet.evaluation.results import Result, read_results, record
from facelet.evaluation.scoring import Embeddings, score, split_name
from facelet.evaluation.suites import open_suite
from facelet.evaluation.table import accuracy_table
from facelet.runtime.embedder import Preprocessing
from facelet.runtime.errors import require
from facelet.runtime.files import write_atomic
from facelet.runtime.probe import latencies, machine, where


@dataclass
class EvaluateOptions:
    """Score models on suites, time them side by side, and write JSON and a Markdown table."""

    model: list[str] = field(default_factory=list)
    """Exported files or folders of them, runs, checkpoints, zoo models, or presets such as edgeface_xxs."""
    suite: list[str] = field(default_factory=lambda: ["lfw"])
    """lfw, cfp_fp, cfp_ff, cplfw, calfw, dev, synthetic, or the path of a .bin pack, a pair list or identity
    folders. NAME@16 shrinks the second face of each pair to 16 pixels. Empty, the models are only timed."""
    out: str = "results"
    images: str | None = None
    """Where the suite's photos are, if not in FACELET_DATA or beside the pair list."""
    mirror: bool = False
    """Add each mirror image's embedding, as papers do and devices do not."""
    threads: int = 1
    seconds: float = 1.0
    """Of timing for each model. Zero skips it."""
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    bgr: bool = False
    """A third party's file takes (pixel - mean) / std, with one or three values each, in RGB or BGR order."""
    backbone: str | None = None
    """module:callable of a backbone of your own. Naming it allows the import."""

    def __post_init__(self) -> None:
        require(self.model, "model= is needed")
        require(0 <= self.seconds <= 600, f"seconds must be from 0 to 600, not {self.seconds}")
        require(
            {len(self.mean), len(self.std)} <= {0, 1, 3} and all(self.std),
            "mean and std need one or three values, and std no zero",
        )


def run_evaluate(options: EvaluateOptions) -> list[Result]:
    stated = options.mean or options.std or options.bgr
    preprocessing = (
        Preprocessing(tuple(options.mean or [0.0]), tuple(options.std or [1.0]), options.bgr) if stated else None
    )
    models = open_models(options.model, preprocessing, custom=options.backbone, threads=options.threads)
    splits = [split_name(name) for name in options.suite]
    suites = {name: open_suite(name, Path(options.images) if options.images else None) for name in dict(splits)}
    out, results = Path(options.out).expanduser(), []
    timings = (
        latencies([model.timed_call for model in models], options.seconds) if options.seconds else [{}] * len(models)
    )
    for model, timing in zip(models, timings, strict=True):
        embeddings, scored = Embeddings(model, mirror=options.mirror), {}
        for name, pixels in splits:
            label = suites[name].name + (f"@{pixels}" if pixels else "") + "+mirror" * options.mirror
            scored[label] = score(embeddings, suites[name], pixels) | {
                "engine": model.engine,
                "features": machine()["features"],
            }
        latency = {
            where(machine(), options.threads): timing | machine() | {"engine": model.engine, "threads": options.threads}
        }
        results.append(record(out, model.label, model.facts, suites=scored, latency=latency if timing else {}))
    write_atomic(out / "table.md", accuracy_table(read_results(out)) + "\n")
    return results


def main(arguments: list[str]) -> None:
    options = parse(EvaluateOptions, arguments)
    print(f"{accuracy_table(run_evaluate(options))}\nResults are in {options.out}.")
