import zipfile

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facelet.data.poses import crop_angles
from facelet.runtime import FaceletError
from facelet.runtime.alignment import align, head_angles, similarity
from facelet.runtime.detectors import YuNet, find_faces, find_subject
from facelet.runtime.images import decode, resize
from facelet.runtime.metadata import TEMPLATE
from helpers import needs_detector, real, sample

POINTS = np.array(TEMPLATE)


@given(st.floats(-180, 180), st.floats(0.2, 30), st.floats(-2000, 2000))
def test_a_known_similarity_is_undone(angle, scale, shift):
    moved = np.c_[POINTS, np.ones(5)] @ cv2.getRotationMatrix2D((shift, 9), angle, scale).T
    assert np.abs(np.c_[moved, np.ones(5)] @ similarity(moved).T - POINTS).max() < 0.01


def test_noisy_landmarks_get_the_least_squares_fit():
    x, y = (POINTS * 2 + np.random.default_rng(0).normal(0, 5, (5, 2))).T
    one, zero = np.ones(5), np.zeros(5)
    a, b, right, down = np.linalg.lstsq(np.r_[np.c_[x, -y, one, zero], np.c_[y, x, zero, one]], POINTS.T.ravel())[0]
    np.testing.assert_allclose(similarity(np.c_[x, y]), [[a, -b, right], [b, a, down]])


@pytest.mark.parametrize("points", [np.ones((5, 2)), POINTS * np.nan, POINTS[:4], POINTS * (-1, 1)])
def test_degenerate_landmarks_are_refused(points):
    with pytest.raises(FaceletError, match="landmarks"):
        similarity(points)


@pytest.mark.parametrize("scale", [2, 3, 8])
def test_a_large_face_is_averaged_not_sampled(scale):
    image = np.random.default_rng(0).integers(0, 256, (112 * scale, 112 * scale, 3), np.uint8)
    exact = image.reshape(112, scale, 112, scale, 3).mean((1, 3))
    assert np.abs(align(image, (POINTS + 0.5) * scale - 0.5) - exact).max() <= 1


def test_angles_follow_a_turned_model_of_the_head():
    nose, turn = np.array([0, 0, 1, 0, 0]), np.radians(30)
    x, y, depth = POINTS[:, 0], POINTS[:, 1] + 3.5 * nose, 18 * nose
    assert head_angles(np.c_[x * np.cos(turn) + depth * np.sin(turn), y]) == pytest.approx((30, 0), abs=0.01)
    assert head_angles(np.c_[x, y * np.cos(turn) - depth * np.sin(turn)]) == pytest.approx((0, 30), abs=0.01)


def test_the_median_real_face_is_level():
    needs_detector()
    archive = zipfile.ZipFile(real("FACELET_DATA", "celeba/dev.zip"))
    angles = crop_angles(np.stack([decode(archive.read(name)) for name in archive.namelist()[3::12]]))
    assert (np.abs(np.nanmedian(angles, 0)) < (6, 3)).all()


@pytest.fixture
def portrait():
    needs_detector()
    archive = zipfile.ZipFile(sample("lfw/lfw-250.zip"))
    image = decode(archive.read(archive.namelist()[0]))
    return image, YuNet(), max(YuNet().scan(image), key=lambda face: face.side)


@pytest.mark.parametrize("side", [112, 640, 4000])
def test_a_portrait_is_found_at_any_size(portrait, side):
    image, detector, truth = portrait
    scaled = resize(image, side, side)
    for face in (find_faces(detector, scaled)[0], find_subject(detector, scaled)[0]):
        assert np.abs(face.landmarks * 250 / side - truth.landmarks).max() < 0.12 * truth.side


@pytest.mark.parametrize("angle", [-35, -25, 20, 40])
def test_a_tilted_head_gets_tilted_landmarks(portrait, angle):
    image, detector, truth = portrait
    turn = cv2.getRotationMatrix2D((125, 125), angle, 1)
    tilted = cv2.warpAffine(image, turn, (250, 250))
    for face in (find_faces(detector, tilted)[0], find_subject(detector, tilted)[0]):
        assert np.abs(face.landmarks - truth.turned(turn).landmarks).max() < 0.12 * truth.side


def test_a_tight_crop_is_found(portrait):
    image, detector, truth = portrait
    left, top, width, height = truth.box.astype(int)
    tight = resize(image[top : top + height, left : left + width], 5 * width, 5 * height)
    for face in (find_faces(detector, tight)[0], find_subject(detector, tight)[0]):
        assert np.abs(face.landmarks / 5 + (left, top) - truth.landmarks).max() < 0.12 * truth.side


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_frame_gives_as_many_faces_as_it_has(portrait, count):
    image, detector, _ = portrait
    frame = np.full((720, 1280, 3), 90, np.uint8)
    for place in range(count):
        frame[200:450, 400 * place : 400 * place + 250] = image
    assert len(find_faces(detector, frame)) == count


def test_a_missing_detector_says_what_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("FACELET_MODELS", str(tmp_path))
    monkeypatch.setattr("facelet.runtime.assets.Asset._download", lambda self: None)
    with pytest.raises(FaceletError, match=f"face_detection_yunet_2023mar.onnx is missing.*{tmp_path}"):
        YuNet()
    (tmp_path / "face_detection_yunet_2023mar.onnx").write_bytes(b"another file")
    with pytest.raises(FaceletError, match="SHA-256"):
        YuNet()
