"""`facelet inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from facelet.commands.flags import AsJson, Level, new_app, runner, show
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import ENGINES

app = new_app()
main = runner(app, "inspect")

_SHOWN = 10


def describe_model(path: Path) -> dict[str, Any]:
    embedder = Embedder(path)
    assert embedder.metadata
    facts = json.loads(embedder.metadata.to_json())
    if facts["crowding"]:
        del facts["crowding"]["net"]
    facts["self_test"] = f"passed in {embedder.engine.name}"
    return {"kind": "model", "bytes": path.stat().st_size, **facts, "delegation": embedder.engine.delegation()}


@app.command()
def command(
    path: Annotated[Path, typer.Argument(help="A dataset, a pack, a pair list or an exported model.")],
    sheet: Annotated[Path | None, typer.Option(help="Write a contact sheet here (.png or .jpg).")] = None,
    against: Annotated[
        str | None, typer.Option(help="A test set to seek shared people in: lfw, cfp or a path.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="An embedder, to find wrong labels and shared people by face.")
    ] = None,
    level: Level = None,
    as_json: AsJson = False,
) -> None:
    """Count a dataset and check every file in it, or describe an exported model and run its self-test."""
    if path.suffix.lower() in ENGINES:
        show(describe_model(path), as_json)
        return
    from facelet.evaluation.inspection import inspect_dataset

    facts = inspect_dataset(path, sheet=sheet, against=against, model=model, level=level)
    for name, value in facts.items() if not as_json else ():
        if isinstance(value, list) and len(value) > _SHOWN:
            facts[name] = [*value[:_SHOWN], f"and {len(value) - _SHOWN:,} more: --json lists all"]
    show(facts, as_json)
