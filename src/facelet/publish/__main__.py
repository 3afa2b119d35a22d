"""`python -m facelet.publish train`, `add` and `pages`, from the top of the repository."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from facelet.commands.flags import new_app
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import write_atomic

ZOO = Path("zoo")

app = new_app()


@app.command()
def train(
    minutes: Annotated[float, typer.Option(help="For all the models together.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]... [KEY=VALUE]...", help="By default every zoo model.")
    ] = None,
    out: Path = Path("runs/zoo"),
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not start from the zoo's weights.")] = False,
) -> None:
    """Train zoo models one after another within a time budget, flagship first. The same command resumes."""
    from facelet.publish.budget import plan
    from facelet.training import run

    names, overrides = ([word for word in words or () if ("=" in word) == keyed] for keyed in (False, True))
    folders = [run.train(config) for config in plan(names, minutes, out, None if fresh else ZOO, overrides)]
    print("Trained. Next: python -m facelet.publish add", *folders)


@app.command()
def add(
    runs: list[Path], finetune: Annotated[int, typer.Option(help="Steps of quantization-aware fine-tuning.")] = 400
) -> None:
    """Put trained runs into zoo/, calibrated on CelebA, where they beat what is there."""
    from facelet.commands.train import compose
    from facelet.publish import zoo

    refused = []
    for run in runs:
        try:
            print(zoo.add(run, ZOO, compose("data=celeba").data, finetune))
        except FaceletError as error:
            refused.append(str(error))
    require(not refused, "; ".join(refused))


@app.command()
def pages() -> None:
    """Write the model cards, and the generated parts of the README and docs, from eval/results/."""
    from facelet.publish.pages import render_pages, write_pictures

    for path, text in render_pages(Path()).items():
        write_atomic(path, text)
    write_pictures(Path())


if __name__ == "__main__":
    try:
        app()
    except (FaceletError, OSError) as error:
        sys.exit(f"error: {error}")
