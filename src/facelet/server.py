"""Identify, verify and enrol over HTTP. Images are held in memory, and never stored."""

import asyncio
import hmac
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, ClassVar

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.h11_impl import H11Protocol

from facelet.runtime import FaceletError, Gallery, Recognizer, enrol, good_views
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels, decode

MAX_UPLOAD = 20 * 2**20
MAX_IMAGES = 32
MAX_PIXELS = 52_000_000  # what phones take
MAX_REQUESTS = 32
MAX_CONNECTIONS = 200
UPLOAD_SECONDS = 60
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

    try:
        if not request.headers.get("content-type", "").startswith("multipart/form-data"):
            return [b"".join([block async for block in limited()])]
        form = await _InMemory(request.headers, limited(), max_files=MAX_IMAGES).parse()  # type: ignore[arg-type]
    except (MultiPartException, ValueError, ClientDisconnect) as error:
        raise HTTPException(400, str(error)) from None
    return [await part.read() for _, part in form.multi_items() if isinstance(part, UploadFile)]


async def _counted_uploads(request: Request) -> AsyncIterator[list[bytes]]:
    """Memory is bounded by the requests that have shown the token, and others do not count."""
    state = request.app.state
    if state.uploads >= MAX_REQUESTS:
        raise HTTPException(503, f"{MAX_REQUESTS} requests are under way: try again")
    state.uploads += 1
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            images = await _uploads(request)
        yield images
    except TimeoutError:
        raise HTTPException(408, f"an upload may take {UPLOAD_SECONDS} seconds") from None
    finally:
        state.uploads -= 1


Uploads = Annotated[list[bytes], Depends(_counted_uploads)]


def _decode(image: bytes) -> Pixels:
    return decode(image, MAX_PIXELS)


class Connection(H11Protocol):
    """Idle connections need no token. When there are too many, the oldest of those makes room."""

    _by_age: ClassVar[dict["Connection", None]] = {}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self._by_age) >= MAX_CONNECTIONS:
            idle = (each for each in self._by_age if each.cycle is None or each.cycle.response_complete)
            oldest = next(idle, self)
            self._by_age.pop(oldest, None)
            oldest.transport.close()
        self._by_age[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._by_age.pop(self, None)
        super().connection_lost(exc)


def make_app(recognizer: Recognizer, gallery: Gallery, token: str) -> FastAPI:
    require(len(token) >= MIN_TOKEN, f"the token needs at least {MIN_TOKEN} characters")

    def authorised(request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "send the token as: Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})

    app = FastAPI(dependencies=[Depends(authorised)], openapi_url=None)
    lock = threading.Lock()
    app.state.uploads = 0

    async def answer(images: list[bytes], count: int | None, work: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        def alone() -> dict[str, Any]:
            with lock:
                return dict(work())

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
        return await answer(images, 1, lambda: recognizer.report(_decode(images[0]), gallery))

    @app.post("/verify")
    async def verify(images: Uploads) -> dict[str, Any]:
        return await answer(
            images, 2, lambda: recognizer.verify(*(recognizer.subject(_decode(each)) for each in images))
        )

    @app.post("/enrol")
    async def enrol_person(name: str, images: Uploads) -> dict[str, Any]:
        pictures = ((f"image {number}", partial(_decode, each)) for number, each in enumerate(images, 1))
        return await answer(
            images, None, lambda: asdict(enrol(recognizer, gallery, name, *good_views(recognizer, pictures)))
        )

    return app
