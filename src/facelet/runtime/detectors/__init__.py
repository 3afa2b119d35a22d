"""Face detectors behind one interface."""

from facelet.runtime.detectors.base import Detector, Face, overlap
from facelet.runtime.detectors.blazeface import BlazeFace
from facelet.runtime.detectors.search import find_faces, find_subject, look_closer, search_faces, settled
from facelet.runtime.detectors.yunet import YuNet

__all__ = [
    "BlazeFace",
    "Detector",
    "Face",
    "YuNet",
    "find_faces",
    "find_subject",
    "look_closer",
    "overlap",
    "search_faces",
    "settled",
]
