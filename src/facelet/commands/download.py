"""`facelet download`."""

from typing import Annotated, Literal

import typer

from facelet.commands.flags import new_app, runner
from facelet.data.download import download_lfw
from facelet.runtime.files import data_folder

app = new_app()
main = runner(app, "download")


@app.command()
def download(
    dataset: Literal["lfw"],
    mirror: Annotated[str | None, typer.Option(help="A URL under which lfw.tgz and pairs.txt are served.")] = None,
) -> None:
    """Fetch LFW (about 180 MB) into FACELET_DATA, and check it. docs/data.md says how to get the other datasets."""
    download_lfw(data_folder() / dataset, mirror)
    print(f"LFW is in {data_folder() / dataset}. Next: facelet evaluate model=PATH suite=lfw")
