"""What ships to a device. Nothing here imports torch, TensorFlow, Hydra or the rest of facelet."""

from facelet.runtime.embedder import Embedder, Preprocessing
from facelet.runtime.errors import FaceletError

__all__ = ["Embedder", "FaceletError", "Preprocessing"]
