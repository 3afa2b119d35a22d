"""`facelet gallery`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from facelet.commands.flags import AsJson, new_app, runner
from facelet.commands.recognition import GalleryPath, open_gallery
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import require
from facelet.runtime.espressif import USUAL_CAPACITY, USUAL_CONFIRMATIONS, from_flash, to_flash
from facelet.runtime.files import write_atomic

app = new_app()
main = runner(app, "gallery")

Names = Annotated[bool, typer.Option("--names/--no-names", help="Which of Espressif's two layouts.")]

_MAX_PARTITION = 2**24


@app.command("list")
def list_people(gallery: GalleryPath, as_json: AsJson = False) -> None:
    """A line for each person."""
    with open_gallery(gallery) as people:
        for person in people.people():
            facts = {"name": person.name, "views": len(person.angles), "angles": list(dict.fromkeys(person.angles))}
            print(json.dumps(facts) if as_json else f"{person.name}: {', '.join(person.angles)}")


@app.command()
def remove(names: list[str], gallery: GalleryPath) -> None:
    """Erase people from the file: all of those named, or none."""
    with open_gallery(gallery) as people, people.writing():
        for name in dict.fromkeys(names):
            people.remove(name)
    print(f"Removed {', '.join(names)}.")


@app.command()
def export(
    out: Path,
    gallery: GalleryPath,
    names: Names = True,
    capacity: Annotated[
        int, typer.Option(min=1, max=255, help="The size in the firmware's face_id_init.")
    ] = USUAL_CAPACITY,
    confirmations: Annotated[int, typer.Option(min=1, max=255, help="Its confirm_times.")] = USUAL_CONFIRMATIONS,
) -> None:
    """Write Espressif's flash layout. That file is not encrypted."""
    require(not out.exists(), f"{out} exists already")
    usual = (capacity, confirmations) == (USUAL_CAPACITY, USUAL_CONFIRMATIONS)
    require(usual or not names, "--capacity and --confirmations have no effect without --no-names")
    with open_gallery(gallery) as people:
        everyone = people.people()
    write_atomic(out, to_flash(everyone, named=names, capacity=capacity, confirmations=confirmations), private=True)
    print(f"Wrote {len(everyone)} to {out}. The board must run the same model: {people.model}.")
    if not names:
        print(f"Its firmware must call face_id_init(&list, {capacity}, {confirmations}).")


@app.command("import")
def import_flash(
    partition: Path,
    gallery: GalleryPath,
    model: Annotated[Path, typer.Option(help="The model that made the vectors, which the partition does not say.")],
    names: Names = True,
) -> None:
    """Add the people in Espressif's flash layout."""
    embedder = Embedder(model)
    require(partition.stat().st_size <= _MAX_PARTITION, f"{partition} is over the limit of {_MAX_PARTITION >> 20} MiB")
    found = from_flash(partition.read_bytes(), embedder.dimensions, named=names)
    with open_gallery(gallery, embedder, create=True) as people, people.writing():
        for person in found:
            require(people.get(person.name) is None, f"{person.name} is in {gallery} already, so nobody was imported")
            people.put(person)
    print(f"Imported {len(found)}.")
