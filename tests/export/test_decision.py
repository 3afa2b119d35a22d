"""Crowding and thresholds: where they come from, and fitting them again."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from facelet.data.synthetic import write_faces
from facelet.export import onnx_writer, tflite_writer
from facelet.export.crowding import Cohort, learn_crowding, measured_crowding
from facelet.runtime import Embedder, Gallery, Recognizer, enrol
from facelet.runtime.embedder import unit
from facelet.runtime.images import decode
from helpers import ROOT, TINY, flat_files, real, write_files


def cohort(seed, count=4000):
    """A fifth of the faces share half of their embedding. The last 800 stand for the disguises."""
    random = np.random.default_rng(seed)
    packed = np.arange(count) % 5 == 0
    embeddings = unit(unit(random.normal(size=(count, 32))) + packed[:, None] * np.eye(32)[0])
    return Cohort(embeddings, np.arange(count), np.maximum(-1, (np.arange(count) - count + 800) // 100)), packed


def test_crowding_is_the_mean_of_the_nearest_strangers():
    faces, _ = cohort(0)
    open_faces = faces.embeddings[~np.isin(faces.disguises, (3, 4, 7))]
    naive = [np.sort(open_faces @ face)[::-1][3:7].mean() for face in faces.embeddings[:50]]  # itself, and two more
    np.testing.assert_allclose(measured_crowding(faces)[:50], naive, atol=1e-5)


def test_the_network_learns_the_crowding_and_not_the_cohort():
    (faces, _), (others, packed) = cohort(0), cohort(1)
    net = learn_crowding(faces)
    members, strangers = (net(each.embeddings[:3000])[:, 0] for each in (faces, others))
    assert np.corrcoef(strangers, measured_crowding(others)[:3000])[0, 1] > 0.9
    assert strangers[packed[:3000]].mean() > strangers[~packed[:3000]].mean() + 0.15
    assert abs(members.mean() - strangers.mean()) < 0.005


def without_metadata(path):
    return {".onnx": onnx_writer, ".tflite": tflite_writer}[path.suffix].with_metadata(path.read_bytes(), "")


@pytest.mark.parametrize("people", [6, 60])
def test_a_refit_changes_thresholds_and_nothing_else(exported, facelet, people):
    write_faces(Path("camera.zip"), range(5000, 5000 + people), 4)
    said = facelet("export", f"checkpoint={exported}", "dev=camera.zip", "out=again")
    assert ("those of tiny" in said) == (people < 50) and f"{people} held-out people" in said
    for path in exported.glob("tiny.*"):
        before, after = Embedder(path).metadata, Embedder(Path("again", path.name)).metadata
        assert without_metadata(Path("again", path.name)) == without_metadata(path)
        assert after.thresholds != before.thresholds and after.crowding.thresholds != before.crowding.thresholds
        assert after.crowding.net == before.crowding.net and after.weights == before.weights
    assert f"{Embedder('again/tiny.int8.tflite').metadata.threshold(1e-3):.6f}f" in Path("again/c/tiny.h").read_text()
    assert "no effect on a refit" in facelet.fails("export", f"checkpoint={exported}", "dev=camera.zip", "crops=64")
    assert "give dev=" in facelet.fails("export", f"checkpoint={exported}")


def test_a_refitted_zoo_folder_exports_again_with_the_new_thresholds(facelet):
    write_faces(Path("camera.zip"), range(5000, 5008), 4)
    facelet("export", "checkpoint=facelet_xs", "dev=camera.zip", "out=mine")
    for kind in ("onnx", "tflite"):
        name = f"facelet_xs.int8.{kind}"
        assert without_metadata(Path("mine", name)) == without_metadata(ROOT / "zoo/facelet_xs" / name)
    shutil.copy(ROOT / "zoo/facelet_xs/weights.safetensors", "mine")
    facelet("export", "checkpoint=mine", "out=again")
    for path in Path("mine").glob("facelet_xs.*"):
        assert Embedder(Path("again", path.name)).metadata.crowding == Embedder(path).metadata.crowding


def test_unlabelled_photos_serve_as_strangers(trained_run, tmp_path, facelet):
    """Some of them show one person twice, which must not drive the threshold to one."""
    files = flat_files(120)
    write_files(tmp_path / "flat", files | {f"again-{name}": files[name] for name in list(files)[:20]})
    facelet(
        "train", *TINY, "data.path=flat", "head=none", f"teacher.path={trained_run}", "steps=60", "batch=16", "out=run"
    )
    assert "unlabelled photos" in facelet("export", "checkpoint=run", "crops=64", "min_cosine=0.9", "out=out")
    embedder = Embedder(next(Path("out").glob("*.int8.onnx")))
    others = embedder.embed([decode(content) for content in list(flat_files(320).values())[120:]])
    accepted = embedder.matcher.scores(others, others)[np.triu_indices(200, 1)] >= embedder.matcher.threshold(1e-2)
    assert 0.002 < accepted.mean() < 0.03


@pytest.mark.long
def test_a_fine_tune_on_25_people_identifies_them_and_no_stranger(tmp_path, facelet):
    archive = zipfile.ZipFile(real("FACELET_DATA", "celeba/dev.zip"))
    photos = {}
    for name in archive.namelist():
        photos.setdefault(name.partition("/")[0], []).append(archive.read(name))
    people = list(photos)
    write_files(
        tmp_path / "mine", {f"{person}/{i}.webp": photos[person][i] for person in people[:25] for i in range(4)}
    )
    facelet("train", "data.path=mine", "init=facelet_xs", "steps=10", "batch=16", "name=mine", "out=run")
    assert "those of facelet_xs, and 5 held-out people" in facelet("export", "checkpoint=run")
    recognizer = Recognizer(Embedder("exports/mine/mine.int8.onnx"), detector=None)
    gallery = Gallery("people.db", recognizer.embedder, create=True)

    def named(person, photo):
        return recognizer.match(recognizer.view_of_crop(decode(photos[person][photo])), gallery).name

    for person in people[:25]:
        enrol(recognizer, gallery, person, {"first": recognizer.view_of_crop(decode(photos[person][0]))}, {})
    assert np.mean([named(person, photo) == person for person in people[:25] for photo in range(4, 8)]) > 0.5
    assert np.mean([named(person, photo) is not None for person in people[25:] for photo in range(4)]) <= 0.02
    assert json.loads(Path("exports/mine/export.json").read_text())["calibration"]["parent"]["name"] == "facelet_xs"
