"""`facelet bench`."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from facelet.commands.flags import AsJson, new_app, runner, show

app = new_app()
main = runner(app, "bench")

Scale = Annotated[float, typer.Option(min=0.01, max=100, help="Multiplies the size of the input.")]


@app.callback()
def bench() -> None:
    """Time facelet beside plain baselines. Run it on an idle machine."""


@app.command()
def train(
    data: Annotated[Path | None, typer.Option(help="Identity folders of 112 crops. By default, drawn faces.")] = None,
    scale: Scale = 1.0,
    as_json: AsJson = False,
) -> None:
    """Training speed beside the usual eager loop, and the zoo's own step beside plain distillation."""
    from facelet.bench.distil import bench_zoo_step
    from facelet.bench.train import bench_train

    show(bench_train(data, scale) | {"zoo_step": bench_zoo_step(scale)}, as_json)


@app.command()
def commands(scale: Scale = 1.0, as_json: AsJson = False) -> None:
    """Seconds for every command, through the command line and facelet.api, on 360 and on 3,600 drawn photos."""
    from facelet.bench.commands import bench_commands

    show(bench_commands(scale), as_json)


@app.command()
def prepare(
    data: Annotated[Path | None, typer.Option(help="Square, unaligned photos. By default, drawn faces.")] = None,
    scale: Scale = 1.0,
    as_json: AsJson = False,
) -> None:
    """Detection and alignment of small and of 12-megapixel photos, beside a plain loop."""
    from facelet.bench.prepare import bench_prepare

    show(bench_prepare(data, scale), as_json)


@app.command("open")
def open_pack(scale: Scale = 1.0, as_json: AsJson = False) -> None:
    """Time and memory to open a RecordIO pack of 3.3 million records. It writes 4 GB to the temporary folder."""
    from facelet.bench.prepare import bench_open

    show(bench_open(scale), as_json)


@app.command()
def memory(scale: Scale = 1.0, as_json: AsJson = False) -> None:
    """Peak memory of training on 50,000 and on 500,000 streamed images."""
    from facelet.bench.memory import bench_memory

    show(bench_memory(scale), as_json)


@app.command()
def evaluate(
    model: str = "edgeface_xxs", suite: str = "synthetic", scale: Scale = 1.0, as_json: AsJson = False
) -> None:
    """A suite's time beyond the engine's own, and the memory for all pairs of 20,000 images."""
    from facelet.bench.evaluate import bench_evaluate

    show(bench_evaluate(model, suite, scale), as_json)


@app.command()
def quantizers(
    model: Annotated[str, typer.Argument(help="A preset.")] = "mobilefacenet_insightface",
    onnx2tf: Annotated[str | None, typer.Option(help="A Python that has onnx2tf. By default this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """A third party's network in int8, by facelet, ONNX Runtime and onnx2tf. It needs the CelebA data."""
    from facelet.bench.quantizers import bench_quantizers

    show(bench_quantizers(model, onnx2tf), as_json)


@app.command()
def runtime(
    videos: Annotated[list[Path], typer.Argument(help="Clips with people in them.")],
    scale: Scale = 1.0,
    as_json: AsJson = False,
) -> None:
    """Video, a large photo, embedding, matching, start-up and memory, beside the plain pipeline."""
    from facelet.bench.runtime import bench_runtime

    show(bench_runtime(videos, scale), as_json)


@app.command()
def detectors(
    data: Annotated[Path, typer.Argument(help="Identity folders of unaligned photos.")],
    as_json: AsJson = False,
) -> None:
    """Each detector's time, and the packaged model's accuracy after it."""
    from facelet.bench.detectors import bench_detectors
    from facelet.commands.recognition import DetectorName, open_detector

    show(bench_detectors(data, list(get_args(DetectorName)), open_detector), as_json)
