"""What users stored with a release still opens. Each archive was made by its release, from drawn faces."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from facelet.data.pack import UNLABELLED, Pack
from facelet.data.synthetic import draw_face
from facelet.models.weights import load_trained, read_checkpoint
from facelet.runtime import Embedder, Gallery, read_image
from helpers import ROOT, drawn

RECIPE = "name=old out=run backbone=faceletnet backbone.width=0.1 backbone.depth=0.1 backbone.embedding=16 size=56 "
RECIPE += "data=synthetic data.synthetic=60 batch=32 steps=64"


@pytest.fixture(autouse=True, params=["0.1.0", "0.2.0"])
def release(request, _own_folder):
    zipfile.ZipFile(ROOT / f"tests/released/{request.param}.zip").extractall()
    return request.param


def test_a_pack(facelet):
    pack = Pack(Path("pack"))
    assert (pack.take(np.arange(12)) == [read_image(Path("photos", pack.key(row))) for row in range(12)]).all()
    assert [pack.people[label] for label in pack.labels] == [f"p{row // 3}" for row in range(12)]
    assert json.loads(facelet("inspect", "pack", "--json"))["identities"] == 4


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_a_pack_with_no_labels():
    pack = Pack(Path("unlabelled"))
    assert (pack.labels.tolist(), pack.people) == ([UNLABELLED] * 12, [])


def test_an_unfinished_run_resumes_and_exports(facelet):
    assert read_checkpoint(Path("run/last.ckpt"))["clock"]["step"] == 60
    facelet("train", *RECIPE.split())
    assert load_trained("run").training["images_seen"] == 64 * 32
    facelet("export", "checkpoint=run", "crops=64", "min_cosine=0.9", "out=export")
    assert Embedder("export/old.int8.onnx").space == load_trained("run").fingerprint


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_exported_files_keep_their_crowding():
    embedder = Embedder("export/old.int8.tflite")
    verdict = embedder.matcher.compare(*embedder.embed(drawn(2)), far=1e-2)
    assert embedder.metadata.crowding and verdict.threshold == pytest.approx(0.868, abs=2e-3)  # as that release gave


@pytest.mark.parametrize("release", ["0.1.0"], indirect=True)
def test_exported_files_decide_as_they_did_and_can_gain_crowding(facelet):
    embedder = Embedder("export/old.int8.tflite")
    before = embedder.embed(drawn(2))
    assert embedder.matcher.compare(*before, far=1e-2).threshold == embedder.metadata.thresholds[0].cosine
    facelet("export", "checkpoint=export", "dev=photos", "cohort=synthetic", "out=export")
    after = Embedder("export/old.int8.tflite")
    assert after.metadata.crowding and (after.embed(drawn(2)) == before).all()


def test_a_calibration_exports_again(facelet):
    Path("run/weights.safetensors").rename("export/weights.safetensors")
    facelet("export", "checkpoint=export", "min_cosine=0.9", "out=again")
    again, old = (Embedder(f"{folder}/old.int8.onnx") for folder in ("again", "export"))
    assert again.metadata.thresholds == old.metadata.thresholds
    assert (again.embed(drawn(4)) * old.embed(drawn(4))).sum(1).min() > 0.9999


def test_results_give_the_same_tables_and_take_more(facelet):
    before = {
        name: Path(f"report/{name}.csv").read_text() for name in ("accuracy_and_latency", "verification", "sources")
    }
    facelet("table")
    assert {name: Path(f"report/{name}.csv").read_text() for name in before} == before
    facelet("evaluate", "model=export/old.int8.onnx", "suite=synthetic,synthetic@dark", "seconds=0")
    suites = json.loads(Path("results/old.int8.onnx.json").read_text())["suites"]
    assert list(suites) == ["synthetic", "synthetic@identify", "synthetic@dark"]


@pytest.mark.parametrize(("name", "key"), [("people.db", None), ("locked.db", "a key")])
def test_a_gallery_of_the_packaged_model(name, key):
    embedder = Embedder()
    with Gallery(name, embedder, key=key) as gallery:
        assert [(person.name, person.angles) for person in gallery.people()] == [
            (who, ("front", "left")) for who in ("Ada", "Zoé")
        ]
        probe = embedder.embed([draw_face(1, 0)])[0]
        verdicts = [embedder.matcher.compare(person.vectors[0], probe, far=1e-4).same for person in gallery.people()]
        assert verdicts == [False, True]
        vectors = [person.vectors.tobytes() for person in gallery.people()]
    assert all(each in Path("people.db").read_bytes() for each in vectors)  # exactly what that release stored
