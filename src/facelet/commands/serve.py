"""`facelet serve`."""

import os
import secrets
from typing import Annotated

import typer
import uvicorn

from facelet.commands.flags import new_app, runner
from facelet.commands.recognition import GalleryPath, open_gallery, with_recognizer
from facelet.runtime import Recognizer
from facelet.server import Connection, make_app

app = new_app()
main = runner(app, "serve")


@app.command()
@with_recognizer
def command(
    recognizer: Recognizer,
    gallery: GalleryPath,
    host: Annotated[str, typer.Option(help="Beyond loopback, put a TLS proxy in front.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """POST /identify, /verify and /enrol?name=NAME. The token is FACELET_TOKEN, or else a new one that is printed."""
    token = os.environ.get("FACELET_TOKEN")
    if token is None:
        token = secrets.token_urlsafe(24)
        typer.echo(f"Token: {token}", err=True)
    with open_gallery(gallery, recognizer.embedder, create=True) as people:
        # No access log: it would hold the names of those enrolled.
        uvicorn.run(make_app(recognizer, people, token), host=host, port=port, access_log=False, http=Connection)
