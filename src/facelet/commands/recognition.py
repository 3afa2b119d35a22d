"""The flags that the runtime's commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from facelet.runtime import Embedder, Gallery, Quality, Recognizer
from facelet.runtime.detectors import BlazeFace, Detector, YuNet
from facelet.runtime.errors import require

GalleryPath = Annotated[Path, typer.Option("--gallery", help="The gallery file. Set FACELET_KEY to encrypt it.")]
ModelPath = Annotated[
    Path | None, typer.Option("--model", help="A file, an export folder or a zoo name. By default the packaged model.")
]
DetectorName = Literal["yunet", "blazeface-short", "blazeface-full", "mtcnn"]


def open_gallery(path: Path, embedder: Embedder | None = None, *, create: bool = False) -> Gallery:
    """The key comes from the environment, because other users can read a command line."""
    key = os.environ.get("FACELET_KEY")
    require(key != "", "FACELET_KEY is set but empty")
    return Gallery(path, embedder, key=key, create=create)


def open_detector(name: str) -> Detector:
    if name == "mtcnn":
        from facelet.plugins.mtcnn import Mtcnn

        return Mtcnn()
    return YuNet() if name == "yunet" else BlazeFace(full_range=name == "blazeface-full")


def _recognizer(
    model: ModelPath = None,
    detector: DetectorName = "yunet",
    far: Annotated[
        float, typer.Option(help="How often a stranger may be taken for anyone in the gallery.")
    ] = Recognizer.far,
    cosine: Annotated[float | None, typer.Option(help="A fixed least cosine, in place of --far.")] = None,
    distance: Annotated[
        float | None, typer.Option(min=0, max=2, help="The same, as a largest Euclidean distance.")
    ] = None,
    min_side: Annotated[float, typer.Option(help="Of a face, in pixels.")] = Quality.min_side,
    min_brightness: float = Quality.min_brightness,
    min_sharpness: float = Quality.min_sharpness,
    turn: Annotated[tuple[float, float], typer.Option(help="Bounds of the nose-to-eye distance ratio.")] = (
        Quality.min_turn,
        Quality.max_turn,
    ),
    max_yaw: Annotated[float, typer.Option(help="In degrees. 90 judges full profiles too.")] = Quality.max_yaw,
    min_inside: Annotated[
        float,
        typer.Option(help="From each landmark to the picture's edge, in face sides. -1 judges cut-off faces too."),
    ] = Quality.min_inside,
) -> Recognizer:
    require(cosine is None or distance is None, "give --cosine or --distance, not both")
    require(far == Recognizer.far or (cosine, distance) == (None, None), "--far has no effect beside a fixed threshold")
    quality = Quality(min_side, min_brightness, min_sharpness, *turn, max_yaw, min_inside)
    threshold = cosine if distance is None else 1 - distance**2 / 2
    embedder = Embedder(model)
    if embedder.metadata and embedder.metadata.synthetic:
        typer.echo(f"{embedder.path} was made with synthetic faces, and is of no use on real ones", err=True)
    return Recognizer(embedder, open_detector(detector), quality, far, threshold)


def with_recognizer(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `_recognizer` in place of its first parameter."""
    shared = inspect.signature(_recognizer).parameters
    (_, *own) = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def wrapper(**flags: object) -> None:
        command(_recognizer(**{name: flags.pop(name) for name in shared}), **flags)  # type: ignore[arg-type]

    wrapper.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = command.__annotations__ | _recognizer.__annotations__
    return wrapper
