"""`facelet identify`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from facelet.commands.flags import AsJson, new_app, plain, runner
from facelet.commands.recognition import GalleryPath, open_gallery, with_recognizer
from facelet.runtime import FaceletError, Recognizer, read_image

app = new_app()
main = runner(app, "identify")


@app.command()
@with_recognizer
def command(
    recognizer: Recognizer,
    images: list[Path],
    gallery: GalleryPath,
    smallest: Annotated[int | None, typer.Option(min=1, help="Seek faces down to this many pixels.")] = None,
    as_json: AsJson = False,
) -> None:
    """Name every face in each photo, largest first. An unreadable photo does not stop the others."""
    errors = []
    with open_gallery(gallery, recognizer.embedder) as people:
        for path in images:
            try:
                image = read_image(path)
            except FaceletError as error:
                errors.append(str(error))
                report: Mapping[str, Any] = {"faces": [], "reason": str(error)}
            else:
                report = recognizer.report(image, people, smallest)
            faces = [
                f"{face['name'] or face['status']} ({face['reason'] or format(face['score'], '.2f')})"
                for face in report["faces"]
            ]
            line = plain(f"{path}: {', '.join(faces) or str(report['reason']).removeprefix(f'{path}: ')}")
            if report.get("smallest", 0) > recognizer.quality.min_side and not smallest:
                line += f" [faces under {report['smallest']} px were not sought: see --smallest]"
            typer.echo(json.dumps({"image": str(path), **report}) if as_json else line)
    if errors:
        raise FaceletError(errors[0] + f" (and {len(errors) - 1} more)" * (len(errors) > 1))
