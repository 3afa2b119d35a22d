"""Pieces of the real distributions. These tests skip where FACELET_SAMPLES is not set."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from facelet.data.datasets import open_faces
from facelet.data.pack import Pack
from facelet.data.synthetic import draw_face
from facelet.evaluation.models import open_model
from facelet.runtime.embedder import unit
from facelet.runtime.images import decode, resize
from helpers import TINY, encoded, needs_detector, real, sample, write_files

TRAINING = {
    "insightface/faces_112x112": (40, 8),
    "casia/casia-96x112.zip": (80, 8),
    "vggface2/loose_crop.zip": (32, 3),
    "lfw/lfw-250.zip": (160, 40),
    "cfp/cfp-raw.zip": (28, 2),
}


@pytest.fixture(scope="module")
def embed():
    real("FACELET_MODELS", "edgeface_xxs.onnx")
    (model,) = open_model("edgeface_xxs")
    return lambda crops: unit(model.raw(crops))


@pytest.mark.parametrize("name", TRAINING)
def test_inspect_prepare_and_train(facelet, name):
    needs_detector()
    facts = json.loads(facelet("inspect", sample(name), "--json"))
    assert (facts["images"], facts["identities"], facts["broken"]) == (*TRAINING[name], [])
    packed = json.loads(facelet("prepare", sample(name), "--out", "pack", "--json"))
    assert packed["images"] >= 0.9 * facts["images"] and packed["identities"] == facts["identities"]
    facelet("train", *TINY, "data=casia", "data.path=pack", "data.keep_overlap=true", "steps=1", "batch=8", "out=run")
    assert Path("run/weights.safetensors").exists()


def test_the_verification_samples(facelet):
    pairs = json.loads(facelet("inspect", sample("cplfw/pairs_CPLFW.txt"), "--json"))
    assert (pairs["pairs"], pairs["genuine"], pairs["images"], pairs["folds"]) == (6000, 3000, 5984, 10)
    pack = json.loads(facelet("inspect", sample("insightface/small_lfw.bin"), "--json"))
    assert pack["images"] == 2 * pack["pairs"] > 0


def test_our_crops_match_insightfaces(embed):
    needs_detector()
    theirs, faces = zipfile.ZipFile(real("FACELET_DATA", "lfw/lfw-112.zip")), open_faces(sample("lfw/lfw-250.zip"))
    shared = np.array([index for index in range(len(faces)) if faces.key(index) in theirs.NameToInfo])
    cosines = (
        embed(faces.take(shared)) * embed(np.stack([decode(theirs.read(faces.key(index))) for index in shared]))
    ).sum(1)
    assert len(shared) > 50 and cosines.mean() >= 0.9 and cosines.min() > 0.6


def test_the_subject_is_picked_among_bystanders_in_a_large_photo(embed, tmp_path, facelet):
    needs_detector()
    archive = zipfile.ZipFile(sample("lfw/lfw-250.zip"))
    subject, other = (decode(archive.read(name)) for name in archive.namelist()[:5:4])
    crowd, twins = np.full((2, 3000, 4000, 3), 120, np.uint8)
    crowd[1200:1800, 1700:2300], crowd[100:600, 100:600] = resize(subject, 600, 600), resize(other, 500, 500)
    twins[1000:2000, 1000:2000] = twins[1000:2000, 2000:3000] = resize(subject, 1000, 1000)
    files = {"a/crowd.jpg": crowd, "a/plain.jpg": subject, "a/twins.jpg": twins, "a/wall.jpg": twins[:300, :300]}
    facelet(
        "prepare",
        write_files(tmp_path / "in", {name: encoded(image, "JPEG") for name, image in files.items()}),
        "-o",
        "pack",
    )
    first, second = embed(Pack(tmp_path / "pack").take(np.arange(2)))
    assert first @ second > 0.9
    skipped = (tmp_path / "pack/skipped.csv").read_text()
    assert 'twins.jpg,"several faces' in skipped and "wall.jpg,no face found" in skipped


def test_planted_wrong_labels_and_shared_people_are_found(embed, tmp_path, facelet):
    archive = zipfile.ZipFile(sample("casia/casia-96x112.zip"))
    files = {name: archive.read(name) for name in archive.namelist()}
    test = {
        f"someone/{name[-7:]}": files.pop(name)
        for name in list(files)
        if name.startswith("0000102/00") and name[-5] in "1234"
    }
    files["0000045/planted.jpg"] = files.pop("0000099/001.jpg")
    test["other/1.png"] = encoded(draw_face(0, 0))
    paths = write_files(tmp_path / "train", files), write_files(tmp_path / "test", test)
    facts = json.loads(facelet("inspect", paths[0], "--against", paths[1], "--model", "edgeface_xxs", "--json"))
    assert "0000045/planted.jpg" in [entry["file"] for entry in facts["likely_wrong_labels"]]
    assert [(entry["person"], entry["match"]) for entry in facts["shared_by_face"]] == [("0000102", "someone")]
    assert facts["shared_by_name"] == "overlap unknown"
