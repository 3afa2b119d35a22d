import itertools
import json
import os
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import cv2
import httpx
import numpy as np
import pytest

from facelet.commands.recognition import open_detector
from facelet.data.cropping import Cropper, Photo
from facelet.runtime import FaceletError, Gallery, Quality, Recognizer, read_image
from facelet.runtime.detectors import Face, YuNet, find_faces, find_subject
from facelet.runtime.enrolment import enrol
from facelet.runtime.gallery import Person
from facelet.runtime.images import decode, resize
from facelet.runtime.metadata import TEMPLATE
from facelet.runtime.recognizer import View
from facelet.runtime.video import Video
from helpers import drawn, encoded, needs_detector, real, sample

GALLERY = ("--gallery", "people.db")
POINTS = np.array(TEMPLATE)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Four photos of each of forty people."""
    needs_detector()
    folder = tmp_path_factory.mktemp("lfw")
    zipfile.ZipFile(sample("lfw/lfw-250.zip")).extractall(folder)
    return [sorted(person.iterdir()) for person in sorted(folder.iterdir())]


def lines(text):
    return list(map(json.loads, text.splitlines()))


def test_quality_names_its_reasons():
    (crop,), quality, box = drawn(1), Quality(), np.array([0.0, 0, 90, 90])
    turned = POINTS + np.array([0, 0, 1, 0, 0])[:, None] * (20, -10)
    assert quality.of_face(Face(box, POINTS, 1), crop) is None
    assert quality.of_face(Face(box / 5, POINTS, 1), crop) == "too small"
    assert (
        quality.of_face(Face(box, turned, 1), crop) == "too turned"
        and Quality(max_turn=9, max_yaw=90).of_face(Face(box, turned, 1), crop) is None
    )
    assert (
        quality.of_crop(crop // 16) == "too dark"
        and quality.of_crop(cv2.GaussianBlur(crop, (0, 0), 7)) == "too blurred"
    )


def test_blank_and_noise_crops_match_nobody_even_if_enrolled():
    recognizer = Recognizer(detector=None)
    gallery = Gallery("people.db", recognizer.embedder, create=True)
    noise = np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    for number, crop in enumerate(
        [noise, resize(noise[:56, :56], 112, 112), *(np.full_like(noise, level) for level in (0, 128, 255))]
    ):
        view = recognizer.view_of_crop(crop)
        with pytest.raises(FaceletError, match=view.problem):
            enrol(recognizer, gallery, str(number), {"crop": view}, {})
        gallery.put(Person(str(number), view.vector[None], ("unknown",)))
        answer = recognizer.match(view, gallery)
        assert (answer.name, answer.status) == (None, "too poor to judge")


def test_enrolment_keeps_different_views_and_drops_strangers():
    recognizer, axes = Recognizer(detector=None, cosine=0.3), np.eye(192, dtype=np.float32)
    gallery = Gallery("people.db", recognizer.embedder, create=True)

    def view(who, variation, nose=(0, 3.5)):
        face = Face(np.zeros(4), POINTS + np.array([0, 0, 1, 0, 0])[:, None] * nose, 1)
        return View(face, 0.8 * axes[who] + 0.6 * axes[10 + variation], None)

    views = {
        "a": view(0, 0),
        "copy": view(0, 0),
        "left": view(0, 1, (9, 3.5)),
        "up": view(0, 2, (0, -9)),
        "other": view(1, 3),
    }
    done = enrol(recognizer, gallery, "ann", views, {})
    assert (done.views, done.missing, list(done.dropped)) == (3, ["right", "down"], ["other"])
    more = enrol(recognizer, gallery, "ann", {str(i): view(0, 4 + i) for i in range(20)}, {})
    assert (more.views, more.missing) == (8, ["right", "down"])
    assert enrol(recognizer, gallery, "twin", {"a": view(0, 40)}, {}).resembles == "ann"
    for name, views, said in (
        ("ann", {"b": view(1, 50)}, "do not match"),
        ("bo", {"b": view(1, 50), "c": view(2, 51)}, "do not agree"),
    ):
        with pytest.raises(FaceletError, match=said):
            enrol(recognizer, gallery, name, views, {})
    assert enrol(recognizer, gallery, "ann", {"b": view(1, 50)}, {}, replace=True).views == 1


def test_thirty_people_from_one_photo_each_and_ten_strangers(photos, facelet):
    for person in photos[:30]:
        facelet("enrol", person[0].parent.name, person[0], *GALLERY)
    known = lines(facelet("identify", *(photo for person in photos[:30] for photo in person[1:]), *GALLERY, "--json"))
    strangers = lines(facelet("identify", *(photo for person in photos[30:] for photo in person), *GALLERY, "--json"))
    assert sum(line["faces"][0]["name"] == Path(line["image"]).parent.name for line in known) >= 0.9 * 90
    assert sum(any(face["name"] for face in line["faces"]) for line in strangers) <= 1


def test_awkward_photos(photos, facelet):
    first, second = (read_image(person[0]) for person in photos[:2])
    pictures = {"dark": first // 40, "wall": np.full_like(first, 200), "two": np.hstack([first, second])}
    for name, picture in pictures.items():
        Path(f"{name}.png").write_bytes(encoded(picture))
    for name, said in (("dark", "too dark"), ("wall", "no face"), ("two", "none is clearly the subject")):
        assert said in facelet.fails("enrol", "ann", f"{name}.png", *GALLERY)
    assert not Path("people.db").exists()
    facelet("enrol", "ann", "two.png", "--face", "2", *GALLERY)
    dark, wall, two = lines(facelet("identify", "dark.png", "wall.png", "two.png", *GALLERY, "--json"))
    assert (dark["reason"], wall["reason"], [face["name"] for face in two["faces"]]) == (
        "too dark",
        "no face",
        [None, "ann"],
    )
    assert "gone.png: No such file" in facelet.fails("identify", "gone.png", "two.png", *GALLERY)


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_photo_on_its_side_or_head_is_turned_upright(photos, quarters):
    recognizer = Recognizer()
    for person in photos[:10]:
        upright = read_image(person[0])
        turned = np.ascontiguousarray(np.rot90(upright, quarters))
        expected = recognizer.subject(upright).vector
        assert recognizer.subject(turned).vector @ expected > 0.8
        assert (
            max(recognizer.view(turned, face).vector @ expected for face in find_faces(recognizer.detector, turned))
            > 0.8
        )
        (outcome,) = Cropper()([Photo(encoded(turned), None)])
        assert (
            recognizer.embedder.embed(np.frombuffer(outcome.stored, "u1").reshape(1, 112, 112, 3))[0] @ expected > 0.8
        )


def test_a_profile_is_too_turned_and_a_three_quarter_view_is_not():
    needs_detector()
    archive, recognizer = zipfile.ZipFile(real("FACELET_DATA", "diverse/dev-pose.zip")), Recognizer()
    for name in archive.namelist()[:60]:
        assert recognizer.subject(decode(archive.read(name))).problem == ("too turned" if "profile" in name else None)


@pytest.mark.parametrize("model", ["facelet_s", "facelet_xs"])
@pytest.mark.parametrize("disguise", ["mask", "sunglasses", "stretched", "upside-down"])
def test_two_strangers_in_one_disguise_are_not_one_person(facelet, model, disguise):
    needs_detector()
    pair = [sample(f"cases/strangers/{disguise}-{number}.jpg") for number in (1, 2)]
    assert not json.loads(facelet("verify", *pair, "--model", model, "--json"))["same"]


def test_a_crop_upside_down_is_not_enrolled():
    archive, recognizer = zipfile.ZipFile(real("FACELET_DATA", "celeba/dev.zip")), Recognizer(detector=None)
    crops = [decode(archive.read(name)) for name in archive.namelist()[::24]]
    assert {recognizer.view_of_crop(crop).problem for crop in crops} <= {None, "too dark"}
    views = [recognizer.view_of_crop(np.ascontiguousarray(crop[::-1, ::-1])) for crop in crops]
    assert sum(view.problem == "too like other faces" for view in views) >= 75
    assert not any(recognizer.verify(*pair)["same"] for pair in itertools.combinations(views, 2))


@pytest.mark.parametrize("part", [np.s_[:80], np.s_[58:], np.s_[:, :62]], ids=["no mouth", "no eyes", "one eye"])
def test_a_face_that_the_edge_cuts_off_is_not_judged_and_a_tight_crop_is(part):
    needs_detector()
    archive, recognizer = zipfile.ZipFile(real("FACELET_DATA", "celeba/dev.zip")), Recognizer()
    crops = [decode(archive.read(name)) for name in archive.namelist()[4::48]]

    def problems(part):
        images = [np.ascontiguousarray(crop[part]) for crop in crops]
        return [recognizer.view(im, face).problem for im in images for face in find_faces(recognizer.detector, im)]

    cut = problems(part)
    assert cut.count("cut off") >= 25 and cut.count(None) <= 5
    assert "cut off" not in problems(np.s_[28:, 22:90])  # from the brows to the chin


def test_verify(photos, facelet):
    assert facelet("verify", *photos[0][:2]).startswith("same person")
    assert facelet("verify", photos[0][0], photos[1][0], "--model", "facelet_xs").startswith("different people")
    assert json.loads(facelet("verify", *photos[0][:2], "--distance", "0.2", "--json"))["threshold"] == 0.98


@pytest.mark.parametrize("name", ["blazeface-short", "blazeface-full", "mtcnn"])
def test_other_detectors_agree_with_yunet(photos, name):
    pytest.importorskip("mtcnn") if name == "mtcnn" else real("FACELET_MODELS", "blazeface_short_range.tflite")
    image = np.pad(read_image(photos[0][1]), ((0, 0), (0, 110), (0, 0)))
    ours, theirs = (find_subject(detector, image)[0] for detector in (YuNet(), open_detector(name)))
    assert np.abs(ours.landmarks - theirs.landmarks).max() < 0.15 * ours.side
    assert open_detector(name).scan(np.zeros((50, 80, 3), np.uint8)) == []


@pytest.mark.parametrize("clip", ["face-demographics-walking.gif", "head-pose-face-detection-female-and-male.gif"])
def test_each_person_in_a_clip_keeps_one_track(facelet, clip):
    needs_detector()
    Gallery("people.db", Recognizer().embedder, create=True)
    events = lines(facelet("watch", sample(f"video/{clip}"), *GALLERY, "--out", "seen.mp4"))
    assert [(event["event"], event["track"]) for event in events if event["event"] != "change"] == [
        ("enter", 1),
        ("enter", 2),
        ("leave", 1),
        ("leave", 2),
    ]
    assert len(list(Video(Path("seen.mp4")))) == len(list(Video(sample(f"video/{clip}"))))


def test_someone_enrolled_from_a_video_is_named_in_it(facelet):
    needs_detector()
    clip = sample("video/head-pose-face-detection-female-and-male.gif")
    writer = cv2.VideoWriter("left.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12.5, (240, 270))
    for frame, _ in Video(clip):
        writer.write(np.ascontiguousarray(frame[:, :240, ::-1]))
    writer.release()
    assert json.loads(facelet("enrol", "left", "left.avi", *GALLERY, "--json"))["views"] > 1
    events = lines(facelet("watch", clip, *GALLERY))
    assert {(event["name"], event["box"][0] < 240) for event in events} == {("left", True), (None, False)}
    Path("broken.mp4").write_text("not a video")
    assert "cannot be opened" in facelet.fails("watch", "broken.mp4", *GALLERY)


def test_the_server(photos, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    settings = os.environ | {"FACELET_TOKEN": "a token of some length"}
    server = subprocess.Popen([sys.executable, "-m", "facelet", "serve", *GALLERY, "--port", str(port)], env=settings)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)
    first, second = (path.read_bytes() for path in photos[0][:2])
    try:
        for _ in range(300):
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        for path in ("/identify", "/verify", "/enrol?name=x"):
            assert {
                client.post(path, content=first, headers=headers).status_code
                for headers in ({}, {"Authorization": "Bearer no"})
            } == {401}
        client.headers["Authorization"] = f"Bearer {settings['FACELET_TOKEN']}"
        assert client.post("/enrol?name=Zoé", files={"image": first}).json()["views"] == 1
        assert client.post("/identify", content=second).json()["faces"][0]["name"] == "Zoé"
        assert client.post("/verify", files=[("image", first), ("image", second)]).json()["same"] is True
        assert [
            client.post(path, content=b"text").status_code for path in ("/identify", "/verify", "/enrol?name=x")
        ] == [422] * 3
        assert client.post("/identify", files={"image": bytes(21 * 2**20)}).status_code == 413
        assert client.get("/docs").status_code == 404
    finally:
        server.terminate()
        server.wait()
    assert [path.name for path in tmp_path.iterdir()] == ["people.db"]
