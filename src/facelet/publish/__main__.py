"""`python -m facelet.publish train`, `keep`, `add`, `adopt` and `pages`, from the top of the repository."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from facelet.commands.flags import new_app
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import write_atomic

if TYPE_CHECKING:
    from facelet.data.datasets import Data

ZOO = Path("zoo")
CANDIDATES = Path("candidates")
ZOO_DATA = "celeba_diverse"

app = new_app()


@app.command()
def train(
    minutes: Annotated[float, typer.Option(help="For all the models together.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]... [KEY=VALUE]...", help="By default every zoo model.")
    ] = None,
    out: Path = Path("runs/zoo"),
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not start from stored weights.")] = False,
) -> None:
    """Train zoo models within a time budget, flagship first. The same command resumes."""
    from facelet.publish.budget import plan
    from facelet.training import run

    names, overrides = ([word for word in words or () if ("=" in word) == keyed] for keyed in (False, True))
    folders = []
    for lead, companions in plan(names, minutes, out, None if fresh else (ZOO, CANDIDATES), overrides):
        run.train(lead, companions)
        folders += [config.folder for config in (lead, *companions)]
    print("Trained. Next: python -m facelet.publish keep (or add)", *folders)


def _for_each(runs: list[Path], work: Callable[[Path, "Data"], object]) -> None:
    """With the zoo's data. One refused run does not hold up the others."""
    from facelet.data.datasets import Listing
    from facelet.training.compose import compose

    data = Listing(compose(f"data={ZOO_DATA}").data).load()
    refused = []
    for run in runs:
        try:
            print(work(run, data), flush=True)
        except FaceletError as error:
            refused.append(str(error))
    require(not refused, "; ".join(refused))


@app.command()
def keep(runs: list[Path]) -> None:
    """Put trained runs into candidates/, where they beat what is there. Training goes on from those."""
    from facelet.publish import zoo

    _for_each(runs, lambda run, data: zoo.keep(run, ZOO, CANDIDATES, data))


@app.command()
def add(
    runs: list[Path],
    finetune: Annotated[int, typer.Option(help="Steps of quantization-aware fine-tuning.")] = 400,
    earlier: Annotated[list[Path] | None, typer.Option(help="A released file whose galleries must open too.")] = None,
    whiten: Annotated[
        bool, typer.Option("--whiten", help="First even out the embedding's variances a little.")
    ] = False,
    align: Annotated[
        bool, typer.Option("--align", help="First bring the embedding nearer to that of the zoo's weights.")
    ] = False,
) -> None:
    """Quantize trained runs and put them into zoo/, where they beat what is there."""
    from facelet.publish import zoo

    _for_each(runs, lambda run, data: zoo.add(run, ZOO, data, finetune, earlier or (), whitened=whiten, aligned=align))


@app.command()
def adopt(new: Path) -> None:
    """Make a folder of results the published ones. Times from other kinds of machine are kept."""
    from facelet.publish import results

    results.adopt(new, Path("eval", "results"))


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
