"""`facelet verify`."""

import json
from pathlib import Path

from facelet.commands.flags import AsJson, new_app, runner
from facelet.commands.recognition import with_recognizer
from facelet.runtime import FaceletError, Recognizer, read_image

app = new_app()
main = runner(app, "verify")


@app.command()
@with_recognizer
def command(recognizer: Recognizer, first: Path, second: Path, as_json: AsJson = False) -> None:
    """Say whether two photos show one person. The exit status is 0 for either answer."""
    views = []
    for path in (first, second):
        image = read_image(path)
        try:
            views.append(recognizer.subject(image))
        except FaceletError as error:
            raise FaceletError(f"{path}: {error}") from None
    found = recognizer.verify(*views)
    verdict = {True: "same person", False: "different people", None: f"too poor to judge: {found['reason']}"}[
        found["same"]
    ]
    print(
        json.dumps(found) if as_json else f"{verdict} (cosine {found['score']:.2f}, threshold {found['threshold']:.2f})"
    )
