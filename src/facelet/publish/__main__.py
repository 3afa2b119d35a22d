"""`python -m facelet.publish add RUN...` and `python -m facelet.publish pages`, from the top of the repository."""

import sys
from pathlib import Path

from facelet.commands.flags import new_app
from facelet.runtime.errors import FaceletError

app = new_app()


@app.command()
def add(runs: list[Path], finetune: int = 0) -> None:
    """Put trained runs into zoo/, calibrated on CelebA, where they beat what is there."""
    from facelet.commands.train import compose
    from facelet.publish import zoo

    for run in runs:
        print(zoo.add(run, Path("zoo"), compose("data=celeba").data, finetune))


@app.command()
def pages() -> None:
    """Write the model cards, and the generated parts of the README and docs, from eval/results/."""
    from facelet.publish.pages import render_pages, write_pictures

    for path, text in render_pages(Path()).items():
        path.write_text(text, encoding="utf-8")
    write_pictures(Path())


if __name__ == "__main__":
    try:
        app()
    except FaceletError as error:
        sys.exit(f"error: {error}")
