"""Losses over people's labels. A head serves training only, and is never exported."""

from facelet.models.heads.adaface import AdaFace
from facelet.models.heads.arcface import ArcFace
from facelet.models.heads.base import Classifier, Head, HeadConfig, Loss, directions
from facelet.models.heads.cosface import CosFace
from facelet.models.heads.softmax import Softmax
from facelet.models.heads.triplet import Triplet

HEADS: dict[str, type[Head]] = {
    "arcface": ArcFace,
    "cosface": CosFace,
    "adaface": AdaFace,
    "softmax": Softmax,
    "triplet": Triplet,
}

__all__ = ["HEADS", "Classifier", "Head", "HeadConfig", "Loss", "directions"]
