"""`facelet enrol`."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from facelet.commands.flags import AsJson, new_app, runner, show
from facelet.commands.recognition import GalleryPath, open_gallery, with_recognizer
from facelet.runtime import Recognizer, enrol, good_views, read_image, video
from facelet.runtime.errors import require
from facelet.runtime.gallery import clean_name
from facelet.runtime.images import Pixels

app = new_app()
main = runner(app, "enrol")

_FRAME_GAP = 0.2  # seconds; frames closer than this show the same view


def _pictures(source: Path | int, seconds: float) -> Iterator[tuple[str, Pixels | Callable[[], Pixels]]]:
    if isinstance(source, Path) and source.suffix.lower() not in video.SUFFIXES:
        require(source.exists(), f"{source} does not exist")
        yield str(source), partial(read_image, source)
        return
    frames, due = video.Video(source), 0.0
    for frame, now in frames:
        if frames.is_live and now > seconds:
            return
        if now >= due:
            due = now + _FRAME_GAP
            yield f"{frames.name} at {now:.1f} s", frame


@app.command()
@with_recognizer
def command(
    recognizer: Recognizer,
    name: str,
    gallery: GalleryPath,
    sources: Annotated[list[Path] | None, typer.Argument(help="Photos or videos of the person.")] = None,
    camera: Annotated[
        int | None, typer.Option(min=0, help="Film the person with this camera, as they turn their head.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="How long to film.")] = 10.0,
    face: Annotated[
        int | None, typer.Option(min=1, help="Which face is the person, by size: 1 is the largest.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Forget the person's earlier views.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a person to a gallery, or add views of them. The gallery is made if it is missing."""
    everything: list[Path | int] = [*(sources or ()), *(() if camera is None else (camera,))]
    require(everything, "give photos, a video or --camera N")
    name = clean_name(name)
    pictures = itertools.chain.from_iterable(_pictures(source, seconds) for source in everything)
    views, dropped = good_views(recognizer, pictures, face)
    with open_gallery(gallery, recognizer.embedder, create=True) as people:
        done = enrol(recognizer, people, name, views, dropped, replace=replace)
    facts = asdict(done)
    if not as_json:
        facts = {"enrolled": done.name, "views": done.views, "angles still missing": ", ".join(done.missing) or "none"}
        reasons = [f"{label}: {reason}" for label, reason in done.dropped.items()]
        facts |= {"not used": reasons[:10] + [f"and {len(reasons) - 10} more"] * (len(reasons) > 10)} if reasons else {}
        facts |= {"also matches": done.resembles} if done.resembles else {}
    show(facts, as_json)
