import sys
import zipfile

import cv2
import numpy as np
import pytest

from facelet.runtime.detectors import Detector, Face, YuNet, find_faces, find_subject
from facelet.runtime.images import decode, resize
from facelet.runtime.metadata import TEMPLATE
from helpers import needs_detector, sample


class Recorded(Detector):
    """YuNet, with a list of the images that OpenCV scanned."""

    sure_score = YuNet.sure_score
    doubtful_score = YuNet.doubtful_score

    def __init__(self, *, previews):
        needs_detector()
        self.yunet = YuNet()
        self.previews = previews
        self.scanned = []

    @property
    def preview(self):
        return self.yunet.preview if self.previews else self

    def scan(self, image):
        self.scanned.append(image)
        return self.yunet.scan(image)


@pytest.fixture
def portraits():
    needs_detector()
    archive = zipfile.ZipFile(sample("lfw/lfw-250.zip"))
    return [decode(archive.read(name)) for name in archive.namelist()[:4]]


def numbers(faces):
    return np.array([[*face.box, *face.landmarks.ravel(), face.score] for face in faces])


@pytest.mark.parametrize("size", [(48, 60), (128, 128), (250, 190), (230, 280), (600, 600)])
def test_the_preview_finds_what_opencv_finds(portraits, size):
    detector = YuNet()
    assert detector.preview is not detector
    for portrait in portraits:
        image = resize(portrait, *size)
        expected = numbers(detector.scan(image))
        assert len(expected)
        assert numbers(detector.preview.scan(image)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("quarters", [0, 1, 2, 3])
@pytest.mark.parametrize("blur", [0.1, 6])
def test_previews_change_no_landmark(portraits, quarters, blur):
    fast = Recorded(previews=True)
    plain = Recorded(previews=False)
    for portrait in portraits:
        image = cv2.GaussianBlur(np.ascontiguousarray(np.rot90(portrait, quarters)), (0, 0), blur)
        found, expected = ([find_subject(each, image)[0], *find_faces(each, image)] for each in (fast, plain))
        assert np.array_equal(numbers(filter(None, found)), numbers(filter(None, expected)))


def test_a_photo_with_no_face_is_scanned_once_at_each_size():
    detector = Recorded(previews=True)
    assert find_subject(detector, np.zeros((240, 320, 3), np.uint8)) == (None, False)
    assert [image.shape[:2] for image in detector.scanned] == [(72, 96), (96, 128), (160, 192), (240, 320)]


def test_a_turned_face_is_found_without_onnx_runtime(portraits, monkeypatch):
    turned = np.ascontiguousarray(np.rot90(portraits[0], 2))
    expected = find_subject(YuNet(), turned)[0]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert np.array_equal(find_subject(YuNet(), turned)[0].landmarks, expected.landmarks)


def test_a_face_that_the_edge_cuts_off_is_as_large_as_its_part_in_the_picture():
    points = np.array(TEMPLATE)
    whole = Face(np.array([20.0, 10, 60, 70]), points * 0.6 + (16, 8), 1)
    forehead = Face(np.array([-10.0, 90, 80, 90]), points * 0.8 + (-14, 85), 1)
    image = np.zeros((120, 120, 3), np.uint8)

    class Fixed(Detector):
        def scan(self, seen):
            return [forehead, whole] if seen.shape == image.shape else []

    assert (whole.area_in(image), forehead.area_in(image)) == (60 * 70, 70 * 30)
    assert [face.box[2] for face in find_faces(Fixed(), image)] == [60, 80]
