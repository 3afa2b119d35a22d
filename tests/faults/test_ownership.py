"""Nothing that facelet did not make is removed or replaced, whatever goes wrong."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from inputs import drawn_people

from facelet.models.weights import read_checkpoint
from facelet.runtime import Embedder, Gallery
from facelet.runtime.video import Video
from helpers import QUICK, ROOT, needs_detector, sample, write_files

CLIP = "video/face-demographics-walking.gif"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_preparing_again_keeps_other_files_in_the_pack(facelet):
    facelet("prepare", drawn_people("photos", range(3)), "--out", "pack")
    write_files(Path("pack"), {"notes.txt": "mine", "more/labels.csv": "mine"})
    assert "16" in facelet("prepare", drawn_people("photos", range(4)), "--out", "pack")
    assert Path("pack/notes.txt").read_text() == Path("pack/more/labels.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("train", *QUICK, "steps=1"), "config.yaml"),
        (("train", *QUICK, "steps=1"), "metrics.csv"),
        (("train", *QUICK, "steps=1"), "best.safetensors"),
        (("export", "checkpoint=facelet_xs"), "export.json"),
        (("export", "checkpoint=facelet_xs"), "calibration.npz"),
        (("export", "checkpoint=facelet_xs"), "c/facelet_xs.h"),
        (("evaluate", "model=facelet_xs", "suite=", "seconds=0.01"), "table.md"),
        (("table", f"results={ROOT}/eval/results/facelet_s.int8.onnx.json"), "report.md"),
        (("table", f"results={ROOT}/eval/results/facelet_s.int8.onnx.json"), "sources.csv"),
    ],
)
def test_a_file_of_the_users_is_refused_by_name(facelet, command, name):
    before = contents(write_files(Path("out"), {name: "head: mine"}))
    assert name in facelet.fails(*command, "out=out")
    assert contents("out") == before


def test_training_removes_only_its_own_partial_files(facelet):
    mine = {".partial-download": "mine", "below/.partial-0123abcd-last.ckpt": "mine"}
    write_files(Path("run"), mine | {".partial-0123abcd-last.ckpt": "cut"})
    facelet("train", *QUICK, "steps=1", "out=run")
    assert {str(path.relative_to("run")) for path in Path("run").rglob(".partial*")} == set(mine)


def test_an_export_replaces_its_own_and_no_other_models(facelet):
    for _ in range(2):
        facelet("export", "checkpoint=facelet_xs", "out=out")
    before = contents("out")
    assert "is not what this command wrote" in facelet.fails("export", "checkpoint=mobilenetv2_56", "out=out")
    assert contents("out") == before


def test_a_sheet_replaces_a_sheet_and_no_photo(facelet):
    before = contents(drawn_people("photos", range(3)))
    assert "0.png" in facelet.fails("inspect", "photos", "--sheet", "photos/p0/0.png")
    assert contents("photos") == before
    for name in ("sheet.png", "sheet.png", "sheet.jpg", "sheet.jpg"):
        facelet("inspect", "photos", "--sheet", name)


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
def test_a_recording_replaces_a_recording_and_no_other_video(facelet, suffix):
    needs_detector()
    Gallery("people.db", Embedder(), create=True)
    watch, out = ("watch", sample(CLIP), "--gallery", "people.db", "--search", "9", "--out"), Path(f"seen{suffix}")
    write_files(Path(), {f"holiday{suffix}": "mine"})
    assert "holiday" in facelet.fails(*watch, f"holiday{suffix}") and Path(f"holiday{suffix}").read_text() == "mine"
    for _ in range(2):
        facelet(*watch, out)
    assert len(list(Video(out))) == len(list(Video(sample(CLIP))))


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
def test_a_recording_on_a_full_disk_is_an_error(apart, suffix):
    needs_detector()
    Gallery("people.db", Embedder(), create=True)
    done = apart("watch", sample(CLIP), "--gallery", "people.db", "--out", f"seen{suffix}", FSIZE=40_000)
    assert done.returncode == 1 and "cannot be written" in done.stderr and not list(Path().glob("*seen*"))


@pytest.mark.parametrize("room", [300, 300_000])
def test_training_on_a_full_disk_says_so(facelet, apart, room):
    facelet("train", *QUICK, "steps=1", "out=first")  # fills the cache
    done = apart("train", *QUICK, "steps=2", "out=run", FSIZE=room)
    assert done.returncode == 1 and "cannot be written" in done.stderr.splitlines()[-1]
    assert not list(Path("run").glob(".partial*"))


def test_an_export_on_a_full_disk_leaves_the_earlier_one_whole(facelet, monkeypatch):
    facelet("export", "checkpoint=facelet_xs", "out=out")
    Path("out/facelet_xs.float.tflite").write_text("the earlier one")
    before, synced = contents("out"), []

    def full(descriptor):
        synced.append(descriptor)
        if len(synced) > 4:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in facelet.fails("export", "checkpoint=facelet_xs", "out=out")
    assert contents("out") == before


@pytest.mark.parametrize(("devices", "stop"), [(1, signal.SIGINT), (2, signal.SIGINT), (1, signal.SIGTERM)])
def test_ctrl_c_saves_the_run(devices, stop):
    command = [
        sys.executable,
        "-m",
        "facelet",
        "train",
        *QUICK,
        "steps=100000",
        f"trainer.devices={devices}",
        "out=run",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert any("starts" in line for line in process.stderr)
            while not any(path.stat().st_size > 200 for path in Path("run").rglob("events*")):
                time.sleep(0.1)
            os.killpg(process.pid, stop)
            said = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    step = read_checkpoint(Path("run/last.ckpt"))["clock"]["step"]
    assert (process.returncode, said) == (130, f"stopped: step {step} is saved, and the same command resumes\n")
