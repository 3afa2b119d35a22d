"""`facelet watch`."""

import contextlib
import json
import time
from pathlib import Path
from typing import Annotated

import typer

from facelet.commands.flags import new_app, runner
from facelet.commands.recognition import GalleryPath, open_gallery, with_recognizer
from facelet.runtime import Pace, Recognizer, Watcher
from facelet.runtime.errors import require
from facelet.runtime.video import Video, annotated, recording

app = new_app()
main = runner(app, "watch")


@app.command()
@with_recognizer
def command(
    recognizer: Recognizer,
    source: Annotated[Path, typer.Argument(help="A video file, or a camera's number.")],
    gallery: GalleryPath,
    out: Annotated[Path | None, typer.Option(help="Write an annotated video (.mp4 or .avi).")] = None,
    smallest: Annotated[int, typer.Option(help="The smallest face to find, in pixels.")] = Pace.smallest,
    search: Annotated[float, typer.Option(help="Seconds between searches of the whole frame.")] = Pace.search,
    budget: Annotated[int, typer.Option(help="Embeddings a frame.")] = Pace.budget,
) -> None:
    """Follow and name the faces in a video. Events are JSON lines; time by stage goes to standard error."""
    require(out is None or out.resolve() not in (source.resolve(), gallery.resolve()), "--out would overwrite an input")
    with contextlib.ExitStack() as stack:
        people = stack.enter_context(open_gallery(gallery, recognizer.embedder))
        watcher = Watcher(recognizer, people, Pace(smallest=smallest, search=search, budget=budget))
        video = Video(int(str(source)) if str(source).isdigit() and not source.exists() else source)
        write = stack.enter_context(recording(out, video.rate)) if out else None
        frames, start = 0, time.perf_counter()
        with contextlib.suppress(KeyboardInterrupt):  # the way to stop a camera
            for frames, (frame, now) in enumerate(video, 1):  # noqa: B007
                for event in watcher.step(frame, now):
                    print(json.dumps(event), flush=True)
                if write:
                    with watcher.stage("write"):
                        write(annotated(frame, watcher.visible))
        for event in watcher.finish():
            print(json.dumps(event), flush=True)
    stages = {"read": time.perf_counter() - start - sum(watcher.seconds.values()), **watcher.seconds}
    times = ", ".join(f"{name} {1000 * seconds / max(1, frames):.2f}" for name, seconds in stages.items())
    typer.echo(f"{frames} frames; ms a frame: {times}", err=True)
