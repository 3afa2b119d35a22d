"""Face detectors behind one interface."""

from facelet.runtime.detectors.base import Detector, Face
from facelet.runtime.detectors.search import find_faces, find_subject
from facelet.runtime.detectors.yunet import YuNet

__all__ = ["Detector", "Face", "YuNet", "find_faces", "find_subject"]
