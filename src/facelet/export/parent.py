"""Find the exported model whose crowding and thresholds a fine-tuned one can lean on."""

from collections.abc import Iterable
from pathlib import Path

from facelet.data.faces import Faces
from facelet.models.inference import embedding_function
from facelet.models.weights import Trained
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import FaceletError

SAME_SPACE = 0.9
"""The least mean cosine between two models' embeddings of the same faces."""


def agreement(trained: Trained, other: Embedder, faces: Faces) -> float:
    """The mean cosine between their embeddings of a sample of `faces`."""
    if other.dimensions != trained.config.embedding:
        return 0.0
    crops = faces.take(faces.sample(64))
    return float((embedding_function(trained.backbone, trained.shape)(crops) * other.embed(crops)).sum(1).mean())


def find_parent(trained: Trained, folders: Iterable[Path], faces: Faces) -> Embedder | None:
    """The first int8 ONNX file in `folders` that has thresholds, and is measured to share the embedding space."""
    for path in (path for folder in folders for path in sorted(folder.glob("[!.]*.int8.onnx"))):
        try:
            candidate = Embedder(path)
        except FaceletError:  # someone else's file
            continue
        if candidate.metadata and candidate.metadata.thresholds and agreement(trained, candidate, faces) >= SAME_SPACE:
            return candidate
    return None
