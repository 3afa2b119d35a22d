"""Identify, verify and enrol over HTTP. Images are held in memory, and never stored."""

import hmac
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from facelet.runtime import FaceletError, Gallery, Recognizer, enrol, good_views
from facelet.runtime.errors import require
from facelet.runtime.images import decode

MAX_UPLOAD = 20 * 2**20
MAX_IMAGES = 32
MIN_TOKEN = 16


class _InMemory(MultiPartParser):
    spool_max_size = MAX_UPLOAD + 1  # the default would put large photos in temporary files


async def _uploads(request: Request) -> list[bytes]:
    """The files of a form, or else the body as one image."""

    async def limited() -> AsyncIterator[bytes]:
        size = 0
        async for block in request.stream():
            if (size := size + len(block)) > MAX_UPLOAD:
                raise HTTPException(413, f"over the limit of {MAX_UPLOAD >> 20} MiB")
            yield block

    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        return [b"".join([block async for block in limited()])]
    try:
        form = await _InMemory(request.headers, limited(), max_files=MAX_IMAGES).parse()  # type: ignore[arg-type]
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, str(error)) from None
    return [await part.read() for _, part in form.multi_items() if isinstance(part, UploadFile)]


Uploads = Annotated[list[bytes], Depends(_uploads)]


def make_app(recognizer: Recognizer, gallery: Gallery, token: str) -> FastAPI:
    require(len(token) >= MIN_TOKEN, f"the token needs at least {MIN_TOKEN} characters")

    def authorised(request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "send the token as: Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})

    app, lock = FastAPI(dependencies=[Depends(authorised)], openapi_url=None), threading.Lock()

    async def answer(images: list[bytes], count: int | None, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        def alone() -> dict[str, Any]:
            with lock:
                return work()

        try:
            require(
                len(images) == count if count else images,
                f"send {count or 'one or more'} image files, not {len(images)}",
            )
            return await run_in_threadpool(alone)
        except FaceletError as error:
            raise HTTPException(422, str(error)) from None

    @app.post("/identify")
    async def identify(images: Uploads) -> dict[str, Any]:
        return await answer(images, 1, lambda: recognizer.report(decode(images[0]), gallery))

    @app.post("/verify")
    async def verify(images: Uploads) -> dict[str, Any]:
        return await answer(
            images, 2, lambda: recognizer.verify(*(recognizer.subject(decode(each)) for each in images))
        )

    @app.post("/enrol")
    async def enrol_person(name: str, images: Uploads) -> dict[str, Any]:
        pictures = ((f"image {number}", decode(each)) for number, each in enumerate(images, 1))
        return await answer(
            images, None, lambda: asdict(enrol(recognizer, gallery, name, *good_views(recognizer, pictures)))
        )

    return app
