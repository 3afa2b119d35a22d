"""`facelet bench`."""

from pathlib import Path
from typing import Annotated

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
    """Training speed beside the usual eager loop."""
    from facelet.bench.train import bench_train

    show(bench_train(data, scale), as_json)
