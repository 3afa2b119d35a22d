"""Losses over people's labels. A head serves training only, and is never exported."""

from facelet.models.heads.adaface import AdaFace
from facelet.models.heads.arcface import ArcFace
from facelet.models.heads.base import Classifier, Head, HeadConfig, Loss, l2_normalize
from facelet.models.heads.cosface import CosFace
from facelet.models.heads.softmax import Softmax
from facelet.models.heads.triplet import Triplet
from facelet.runtime.plugins import built

HEADS: dict[str, type[Head]] = {
    "arcface": ArcFace,
    "cosface": CosFace,
    "adaface": AdaFace,
    "softmax": Softmax,
    "triplet": Triplet,
}

__all__ = ["HEADS", "Classifier", "Head", "HeadConfig", "Loss", "build_head", "l2_normalize"]


def build_head(config: HeadConfig, embedding: int, classes: int) -> Head | None:
    if config.name == "none":
        return None
    if config.name in HEADS:
        return HEADS[config.name](config, embedding, classes)
    head: Head = built(config.name, "head", config, embedding, classes, **config.args)
    return head
