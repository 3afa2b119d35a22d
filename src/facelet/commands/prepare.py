"""`facelet prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from facelet.commands.flags import AsJson, Level, new_app, runner, show
from facelet.data.formats import combine, open_source
from facelet.data.pack import UNLABELLED, is_pack
from facelet.data.prepare import Preparation, prepare
from facelet.runtime.errors import require

app = new_app()
main = runner(app, "prepare")


@app.command()
def command(
    sources: Annotated[list[Path], typer.Argument(help="Folders of people or photos, archives, RecordIO or lists.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The pack to write, a folder.")],
    align: Annotated[str, typer.Option(help="auto: all but 112x112 and 96x112 images; detect: all; none.")] = "auto",
    storage: Annotated[str, typer.Option(help="decoded, encoded, or auto: decoded if that fits in memory.")] = "auto",
    keep_all: Annotated[
        bool, typer.Option("--keep-all", help="For a test set: keep photos with no clear face.")
    ] = False,
    level: Level = None,
    as_json: AsJson = False,
) -> None:
    """Detect, align and store faces for training. Run it again to resume, or to take in a changed source."""
    how = Preparation(align, storage, keep_all)
    for path in sources:
        require(not is_pack(path), f"{path} is a pack already")
    pack = prepare(combine([open_source(path, level) for path in sources], sources[0]), out, how)
    facts = {"pack": str(out), "images": len(pack), "identities": len(pack.people)}
    facts["unlabelled"] = int((pack.labels == UNLABELLED).sum())
    show(facts | {name: pack.description[name] for name in ("skipped", "storage")}, as_json)
