"""`facelet inspect`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from facelet.commands.flags import AsJson, Level, new_app, runner, show
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import ENGINES, Engine, open_engine
from facelet.runtime.errors import FaceletError
from facelet.runtime.lookup import model_file, zoo_names
from facelet.runtime.signature import embedding_output

app = new_app()
main = runner(app, "inspect")

_SHOWN = 10


def describe_model(path: Path) -> dict[str, Any]:
    engine = open_engine(path)
    facts: dict[str, Any] = {"kind": "model", "bytes": path.stat().st_size}
    if engine.metadata:
        embedder = Embedder(path)
        assert embedder.metadata
        facts |= json.loads(embedder.metadata.to_json()) | {"self_test": f"passed in {engine.name}"}
        if facts["crowding"]:
            del facts["crowding"]["net"]
    else:
        facts |= _signature(engine)
    return facts | {"delegation": engine.delegation()}


def _signature(engine: Engine) -> dict[str, Any]:
    """Of a third party's file."""
    layout = engine.layout
    shapes = engine.output_shapes()
    facts = {"size": layout.shape.size, "channels": layout.shape.channels, "batch": layout.batch or "any"}
    facts |= {"layout": "NCHW" if layout.planar else "NHWC", "type": engine.dtype.name}
    try:
        output = embedding_output(shapes, engine.batch)
        found: dict[str, Any] = {"output": output, "embedding": math.prod(shapes[output]) // engine.batch}
    except FaceletError as error:
        found = {"output": str(error)}
    return (
        facts | {"outputs": shapes} | found | {"preprocessing": "not in the file: state it with mean=, std= and bgr="}
    )


@app.command()
def command(
    path: Annotated[
        Path, typer.Argument(help="A dataset, a pack, a pair list, or a model's file, export folder or zoo name.")
    ],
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
    is_zoo_name = not path.exists() and str(path) in zoo_names()
    if path.suffix.lower() in ENGINES or is_zoo_name or (path / "export.json").exists():
        show(describe_model(model_file(path)), as_json)
        return
    from facelet.evaluation.inspection import inspect_dataset

    facts = inspect_dataset(path, sheet=sheet, against=against, model=model, level=level)
    for name, value in facts.items():
        if not as_json and isinstance(value, list) and len(value) > _SHOWN:
            facts[name] = [*value[:_SHOWN], f"and {len(value) - _SHOWN:,} more: --json lists all"]
    show(facts, as_json)
