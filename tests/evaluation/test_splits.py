"""Pose, distance, identification and groups, on a stand-in model whose answers can be worked out by hand."""

import json
import math
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scoring_helpers import scored, stand_in

from facelet.data.datasets import open_faces
from facelet.evaluation.camera import Camera, in_the_dark, open_camera, photographed
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.protocols.distance import PIXELS, Distance, least_pixels
from facelet.evaluation.results import read_suite
from facelet.evaluation.suites import Suite, open_suite
from facelet.evaluation.trial import Grouping, Trial, read_groups
from facelet.runtime import FaceletError, Matcher
from helpers import drawn, encoded, needs_detector, sample, write_files

PEOPLE = 6


def coded(person, turn=0, shot=0):
    """A flat picture that `read` turns into the person's own axis, turned by `turn` degrees towards a spare one."""
    return encoded(np.full((112, 112, 3), (person, turn, 40 * shot), np.uint8))


def read(crops):
    person, turn = crops[:, 0, 0, 0], np.radians(crops[:, 0, 0, 1].astype(float))[:, None]
    axes = np.eye(2 * PEOPLE)
    return (np.cos(turn) * axes[person] + np.sin(turn) * axes[person + PEOPLE]).astype(np.float32)


def trial(suite, threshold=0.6, groups=None):
    return Trial(
        Embeddings(stand_in(read)),
        suite,
        Matcher(fixed=threshold),
        groups=groups or (),
    )


def test_the_pose_map_keeps_yaw_and_pitch_apart(tmp_path):
    """Only looking up turns this model's embeddings."""
    views = [(pitch, yaw) for pitch in (-30, 0, 30, 60) for yaw in (-45, 0, 45)]
    files = {
        f"Person{person:02d}/person{person:02d}{series}{n:02d}{pitch:+d}{yaw:+d}.png": coded(person, max(0, pitch))
        for person in range(3)
        for series in (1, 2)
        for n, (pitch, yaw) in enumerate(views)
    }
    found = scored(trial(open_suite("pose", write_files(tmp_path / "pose", files))))
    frontal, several = found["enrolment"].values()
    assert list(zip(frontal["map"]["pitch"], frontal["map"]["yaw"], strict=True)) == views
    assert frontal["map"]["cosine"] == [1] * 6 + [0.866] * 3 + [0.5] * 3
    assert (frontal["tar"], frontal["far"], several["tar"]) == (75, 0, 100)
    assert (read_suite(found).figures.kept_at(-20), read_suite(found).figures.kept_at(45)) == (1, 0.5)


def test_pose_templates(tmp_path):
    names = {
        f"n{person:06d}/{n:04d}_01.png": coded(person, (0, 30, 60)[n // 10]) for person in range(3) for n in range(30)
    }
    write_files(
        tmp_path,
        {f"test/{name}": data for name, data in names.items()} | {"test_posetemp_imglist.txt": "\n".join(names)},
    )
    by_pose = scored(trial(open_suite("vggface2_pose", tmp_path / "test")))["by_pose"]
    assert by_pose["frontal to profile"] == {"cosine": 0.5, "tar": 0} and by_pose["profile to three-quarter"] == {
        "cosine": 0.866,
        "tar": 100,
    }
    write_files(tmp_path, {"test_posetemp_imglist.txt": "\n".join(list(names)[10:70])})
    with pytest.raises(FaceletError, match="thirty photos"):
        open_suite("vggface2_pose", tmp_path / "test")


@pytest.fixture
def folders(tmp_path):
    """The second photo of p0 and p1 is too turned to match."""
    files = {
        f"p{person}/{i}.png": coded(person, 70 * (i == 1 and person < 2), i)
        for person in range(PEOPLE)
        for i in range(2)
    }
    return open_suite(str(write_files(tmp_path / "set", files)))


def test_identification_and_groups(folders, tmp_path):
    groups = read_groups(
        write_files(
            tmp_path, {"groups.csv": "\ufeffTitle\r\nGroup;Person\r\nhard;P0\r\n\r\nhard;p1\r\neasy;p2\r\neasy;p3\r\n"}
        )
        / "groups.csv"
    )
    found = scored(trial(folders, groups=groups), "identify")["galleries"]["2"]
    assert (found["rank1"], found["strangers_accepted"]) == (100, 0) and found["named_rightly"] == pytest.approx(
        66.7, abs=5
    )
    assert [found["groups"][name]["named_rightly"] for name in ("hard", "easy", "(not listed)")] == [0, 100, 100]
    assert scored(trial(folders, threshold=-1), "identify")["galleries"]["2"]["strangers_accepted"] == 100
    verified = scored(trial(folders, groups=groups))
    assert verified["groups"]["hard"] == {"genuine": 2, "impostors": 4, "tar": 0, "far": 0}
    assert verified["at_threshold"] == {"genuine": 6, "impostors": 60, "tar": 66.667, "far": 0}
    with pytest.raises(FaceletError, match="names nobody"):
        scored(trial(folders, groups=(Grouping("", {"someone": "else"}),)))


def test_each_column_under_a_header_is_a_grouping(folders, tmp_path):
    listing = "Age,Person,Kind\n10-19,p0,a\n3-9,p1,A.\n3-9,p2,b\n3-9,p3,\n"
    groups = read_groups(write_files(tmp_path, {"groups.csv": listing}) / "groups.csv")
    members = trial(folders, groups=groups).members(np.arange(12))
    assert [(name, own.sum() // 2) for name, own in members.items()] == [
        ("age: (not listed)", 2),
        ("age: 3-9", 3),
        ("age: 10-19", 1),
        ("kind: (not listed)", 3),
        ("kind: a", 2),
        ("kind: b", 1),
    ]
    with pytest.raises(FaceletError, match="head one of them person"):
        read_groups(write_files(tmp_path, {"bare.csv": listing.partition("\n")[2]}) / "bare.csv")


def test_one_photo_a_person_counts_strangers_by_group(tmp_path):
    """People 0 to 2 share one axis, and the others have their own."""
    files = {f"p{person}/0.png": encoded(face) for person, face in enumerate(drawn(PEOPLE))}
    axes = {face.tobytes(): np.eye(PEOPLE, dtype="f4")[max(2, person)] for person, face in enumerate(drawn(PEOPLE))}

    def embed(crops):
        return np.stack([axes.get(crop.tobytes(), np.ones(PEOPLE, "f4")) for crop in crops])

    groups = (Grouping("", {f"p{person}": "alike" if person < 3 else "apart" for person in range(PEOPLE)}),)
    model = stand_in(embed)
    suite = open_suite(str(write_files(tmp_path / "set", files)))
    found = scored(Trial(Embeddings(model), suite, Matcher(fixed=0.6), groups=groups))
    named = {group: figures["named"] for group, figures in found["strangers"].items()}
    assert named == {"everyone": pytest.approx(50, abs=6), "alike": 100, "apart": 0}
    assert found["strangers"]["alike"] == {
        "people": 3,
        "enrolled": 2,
        "judged": 100,
        "named": 100,
        "named_rightly": None,
    }
    disguised = scored(Trial(Embeddings(model), suite, Matcher(fixed=0.6)), "disguised")["disguised"]
    assert disguised["masked"]["matched"] == 100
    with pytest.raises(FaceletError, match="needs two photos"):
        scored(trial(suite), "identify")


def test_the_pinhole_camera():
    level, low = Camera(1000, 90, 1.6), open_camera("1000:90:0.6")
    assert level.pixels(2) == pytest.approx(0.2 * 500 / 2) and level.pitch(2) == 0
    assert low.pixels(1) == pytest.approx(100 / math.sqrt(2)) and low.pitch(1) == pytest.approx(45)
    assert low.metres(low.pixels(3.7)) == pytest.approx(3.7)
    assert least_pixels([0, 95, 80, 100, 100, 100, 100], 90) == pytest.approx(math.sqrt(PIXELS[2] * PIXELS[3]))
    assert least_pixels([0] * 6 + [89], 90) is None and least_pixels([99] * 7, 90) == PIXELS[0]


def test_simulation_is_repeatable():
    crops = drawn(2)
    assert (
        photographed(crops[0], 0.25).shape == (28, 28, 3)
        and (photographed(crops[0], 0.25) == photographed(crops[0], 0.25)).all()
    )
    assert (in_the_dark(crops)[1] == in_the_dark(crops[1:])[0]).all() and in_the_dark(crops).mean() < crops.mean() / 6


def test_on_photos_a_missed_face_is_a_failure(tmp_path):
    needs_detector()
    archive = zipfile.ZipFile(sample("lfw/lfw-250.zip"))
    suite = open_suite(
        str(write_files(tmp_path / "set", {name: archive.read(name) for name in archive.namelist()[:12]}))
    )
    anyone = stand_in(lambda crops: np.ones((len(crops), 2), np.float32))
    found = scored(Trial(Embeddings(anyone), suite, Matcher(fixed=0.5)), Distance(["module"]))
    assert found["degraded"] == "photos, before detection" and found["missed"][0] > 30 and found["missed"][-1] == 0
    assert np.add(found["tar"], found["missed"]) == pytest.approx(100, abs=0.01)


def test_estimated_angles_tell_profiles_from_frontal_faces(facelet):
    needs_detector()
    facelet("evaluate", "model=facelet_xs", f"suite={sample('cfp/cfp-raw.zip')}@angle", "seconds=0")
    (found,) = json.loads(Path("results/facelet_xs.int8.onnx.json").read_text())["suites"].values()
    assert 6 <= found["yaw"]["30 to 90"]["pairs"] <= 10  # eight of the probes are profiles
    assert found["threshold"]["from"] == "the file"


def test_fronts_against_profiles_as_a_naive_loop_scores_them(tmp_path):
    views = {"front": 0, "left_profile": 1, "RIGHT_PROFILE": 2, "three_quarter": 3}
    files = {f"front-and-profile/p{who}/{view}.png": coded(who, n) for who in range(50) for view, n in views.items()}
    random = np.random.default_rng(0)
    vectors = random.normal(size=(50, 1, 16)) + 0.6 * random.normal(size=(50, 4, 16))
    model = stand_in(lambda crops: vectors[crops[:, 0, 0, 0], crops[:, 0, 0, 1]].astype(np.float32))
    faces = open_faces(str(write_files(tmp_path / "set", files)))
    found = scored(Trial(Embeddings(model), Suite("set", faces)), "profiles")

    unit = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    pairs = [(a == b, unit[a, 0] @ unit[b, side]) for a in range(50) for b in range(50) for side in (1, 2)]
    impostors = sorted((cosine for same, cosine in pairs if not same), reverse=True)
    tar = np.mean([cosine > impostors[len(impostors) // 1000] for same, cosine in pairs if same])
    assert 0 < tar < 1
    assert (found["tar"], found["genuine"], found["impostors"]) == (pytest.approx(100 * tar), 100, 4900)

    with pytest.raises(FaceletError, match="3,000 pairs of strangers"):
        scored(Trial(Embeddings(model), Suite("set", faces.subset(faces.labels < 10))), "profiles")
    with pytest.raises(FaceletError, match="'front' in their paths"):
        scored(Trial(Embeddings(model), open_suite("synthetic")), "profiles")
