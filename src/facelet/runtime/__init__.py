"""What ships to a device. Nothing here imports torch, TensorFlow, Hydra or the rest of facelet."""

from facelet.runtime.embedder import Embedder, Preprocessing
from facelet.runtime.enrolment import enrol, good_views
from facelet.runtime.errors import FaceletError
from facelet.runtime.gallery import Gallery
from facelet.runtime.images import read_image
from facelet.runtime.matching import Matcher
from facelet.runtime.quality import Quality
from facelet.runtime.recognizer import Recognizer
from facelet.runtime.tracking import Pace, Watcher

__all__ = [
    "Embedder",
    "FaceletError",
    "Gallery",
    "Matcher",
    "Pace",
    "Preprocessing",
    "Quality",
    "Recognizer",
    "Watcher",
    "enrol",
    "good_views",
    "read_image",
]
