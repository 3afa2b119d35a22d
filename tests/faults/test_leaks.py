"""Held out means held out."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from inputs import drawn_people, main_table, numbered, only_suite, real_people

from facelet.data.datasets import Listing
from facelet.models.weights import load_trained
from facelet.publish import zoo
from facelet.runtime import FaceletError
from facelet.runtime.images import decode, resize
from facelet.training.compose import compose
from helpers import ROOT, TINY, encoded, needs_detector, real, sample, write_files

BRIEFLY = [*TINY, "batch=16", "steps=2", "trainer.checks=1", "out=run"]


def test_export_holds_out_the_people_that_the_run_did(facelet):
    drawn_people("photos", range(40))
    facelet("train", *BRIEFLY, "steps=80", "data.path=photos")
    held_out = []
    for out in ("before", "after"):
        facelet("export", "checkpoint=run", "crops=64", "min_cosine=0.9", f"out={out}")
        report = json.loads(Path(out, "export.json").read_text())
        held_out.append(next(iter(report["files"].values()))["thresholds"][0]["cosine"])
        drawn_people("photos", [77], name="a newcomer")
    assert held_out[0] == pytest.approx(held_out[1], abs=1e-5)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_the_training_photos_are_no_dev_set_under_other_numbers(facelet, kind):
    photos = drawn_people("photos", range(12), name="{}")
    copies = {
        f"{100 + int(path.parent.name)}/{path.name}": encoded(decode(path.read_bytes()), kind, quality=95)
        for path in photos.glob("[0-5]/*")
    }
    write_files(Path("dev"), copies)
    assert "6 in data.dev have the same photos" in facelet.fails("train", *BRIEFLY, "data.path=photos", "data.dev=dev")


def test_the_training_people_are_no_dev_set_in_other_photos(facelet):
    people = real_people("celeba/dev.zip", 24)
    numbered("photos", people[:16], slice(3))
    numbered("same", people[:8], slice(3, 6), first=100)
    numbered("others", people[16:], slice(3), first=200)
    assert "have the same faces" in facelet.fails("train", *BRIEFLY, "data.path=photos", "data.dev=same")
    facelet("train", *BRIEFLY, "data.path=photos", "data.dev=others")


def test_a_figure_on_the_training_photos_is_marked(facelet):
    drawn_people("photos", range(12))
    drawn_people("others", range(50, 62))
    facelet("train", *BRIEFLY, "data.path=photos")
    assert facelet("evaluate", "model=run", "suite=photos,others", "seconds=0").count("trained on these photos") == 1
    facelet("table")
    assert "trained on these photos" in Path("report/verification.csv").read_text()


def test_copies_of_photos_change_no_figure(exported, facelet):
    tripled = Path(shutil.copytree(drawn_people("once", range(900, 915)), "tripled"))
    for path in list(tripled.glob("*/*")):
        shutil.copy(path, path.with_name(f"z{path.name}"))
        path.with_name(f"z{path.stem}.jpg").write_bytes(encoded(decode(path.read_bytes()), "JPEG", quality=95))
    for name in ("once", "tripled"):
        facelet("evaluate", f"model={exported}/tiny.int8.onnx", f"suite={name}", "seconds=0", f"out={name}-results")
    assert only_suite("tripled-results")["tar_at_far"] == only_suite("once-results")["tar_at_far"]
    assert [len(json.loads(facelet("inspect", name, "--json"))["duplicates"]) for name in ("once", "tripled")] == [
        0,
        120,
    ]


def test_pairs_of_one_photo_twice_are_marked(exported, facelet):
    drawn_people(".", range(900, 904))
    lines = [f"p{a}/0.png,p{a}/0.png,1\np{a}/1.png,p{(a + 1) % 4}/1.png,0\n" for a in range(4)]
    Path("mine.csv").write_text("".join(lines))
    assert "one photo twice" in facelet("evaluate", f"model={exported}/tiny.int8.onnx", "suite=mine.csv", "seconds=0")


def test_lfw_is_marked_for_a_model_that_kept_its_people(facelet):
    result = json.loads((ROOT / "eval/results/facelet_xs.int8.onnx.json").read_text())
    result["model"]["training"]["init"]["data"]["lfw_overlap"] = {"checked_by": ["names"], "shared": 39, "left_out": 0}
    write_files(Path("results"), {"a.json": json.dumps(result)})
    facelet("table")
    (row,) = main_table()
    assert "trained on some of its people" in row["LFW"] and "trained" not in row["CFP-FP"]
    for table in ("verification", "distance", "sources"):
        assert "trained on some of its people" in Path(f"report/{table}.csv").read_text()


def test_a_benchmarks_people_are_known_under_any_name(trained_run, facelet):
    numbered("photos", real_people("lfw/lfw-112.zip", 12), slice(4))
    facelet("train", *BRIEFLY, "data.path=photos", "data.held_out=0")
    assert load_trained("run").training["data"]["in_benchmarks"]["LFW"] == 12
    assert "(trained on" in facelet("evaluate", "model=run", "suite=lfw", "seconds=0")
    assert "photos of LFW" in facelet.fails("export", f"checkpoint={trained_run}", "data=photos")
    with pytest.raises(FaceletError, match="photos of LFW"):
        zoo.add(trained_run, Path("zoo"), Listing(compose("data.path=photos").data).load())


def test_other_crops_of_lfw_are_not_calibrated_on(trained_run, facelet):
    real("FACELET_DATA", "lfw/lfw-112.zip")
    needs_detector()
    archive = zipfile.ZipFile(sample("lfw/lfw-250.zip"))
    write_files(Path("photos"), {f"{n // 4}/{n}.jpg": archive.read(name) for n, name in enumerate(archive.namelist())})
    assert "photos of LFW" in facelet.fails("export", f"checkpoint={trained_run}", "data=photos")


def test_lfw_is_known_by_name_without_its_list(trained_run, facelet, monkeypatch):
    monkeypatch.setenv("FACELET_DATA", "nowhere")
    photos = drawn_people("photos", range(6))
    shutil.copy(photos / "p0/0.png", photos / "p0/George_W_Bush_0001.png")
    assert "photos of LFW" in facelet.fails("export", f"checkpoint={trained_run}", "data=photos")


def test_a_model_at_chance_is_not_exported(trained_run, facelet):
    """Every "person" here is four different ones."""
    for n, path in enumerate(sorted(drawn_people("mixed", range(900, 1020), 1).glob("*/*"))):
        write_files(Path("dev"), {f"q{n // 4}/{n}.png": path.read_bytes()})
    said = facelet.fails("export", f"checkpoint={trained_run}", "dev=dev", "crops=64", "out=out")
    assert "hardly tells the held-out people apart" in said and not Path("out").exists()


def test_thumbnails_of_the_size_of_a_crop_are_aligned(facelet):
    needs_detector()
    archive = zipfile.ZipFile(sample("lfw/lfw-250.zip"))
    write_files(
        Path("small"),
        {f"{name[:-4]}.png": encoded(resize(decode(archive.read(name)), 112, 112)) for name in archive.namelist()},
    )
    facelet("evaluate", f"model={ROOT}/zoo/facelet_s/facelet_s.int8.onnx", "suite=small", "seconds=0")
    assert only_suite()["tar_at_far"]["1e-03"]["tar"] > 85
