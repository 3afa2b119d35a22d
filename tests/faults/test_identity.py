"""A figure belongs to exactly what was measured."""

import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from inputs import OWN, drawn_people, main_table, only_suite, stored

from facelet.runtime import Embedder, Gallery
from facelet.runtime.probe import machine
from facelet.runtime.video import Video
from facelet.training.compose import compose
from facelet.training.run import train
from helpers import QUICK, ROOT, needs_detector, sample, write_files


def published(name):
    return json.loads((ROOT / f"eval/results/{name}.json").read_text())


@pytest.mark.parametrize(
    ("key", "value", "shown"), [("features", ["avx2", "avx512_vnni"], "VNNI"), ("engine", "ONNX Runtime 0.1", "0.1")]
)
def test_machines_of_one_name_get_columns_of_their_own(facelet, key, value, shown):
    slow, fast = published("facelet_xs.int8.onnx"), published("mobilefacenet_112.int8.onnx")
    for timing in fast["latency"].values():
        timing[key] = value
    write_files(Path("results"), {"a.json": json.dumps(slow), "b.json": json.dumps(fast)})
    facelet("table")
    first, second = ({title for title, cell in row.items() if title.startswith("ms") and cell} for row in main_table())
    assert len(first) == len(second) == 1 and first != second and shown in second.pop()


@pytest.mark.parametrize(
    ("designs", "columns"),
    [
        (["family 23 model 1", "family 25 model 1"], ["family 23 model 1", "family 25 model 1"]),
        (["part 0xd0c", "part 0xd0c"], ["1 thread"]),
        ([None, "family 25 model 1"], ["1 thread"]),
        ([None, "family 23 model 1", "family 25 model 1"], ["AVX2", "family 23 model 1", "family 25 model 1"]),
    ],
)
def test_generations_of_one_name_and_equal_features_get_columns_of_their_own(facelet, designs, columns):
    for name, design in zip(("facelet_s", "facelet_xs", "facelet_xxs"), designs, strict=False):
        timing = {"median_ms": 1, "features": ["avx2"], "design": design, "engine": "ORT 1"}
        result = published(f"{name}.int8.onnx") | {"latency": {"CPU, 1 thread": timing}}
        write_files(Path("results"), {f"{name}.json": json.dumps(result)})
    facelet("table")
    titles = [title for title in main_table()[0] if title.startswith("ms")]
    assert sorted(title.rpartition(", ")[2] for title in titles) == columns


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        ("cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\n", "family 25 model 1"),
        ("CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n", "part 0xd0c"),
        ("", None),
    ],
)
def test_the_design_of_a_cpu_is_read(monkeypatch, cpuinfo, expected):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", lambda _: cpuinfo)
        assert machine()["design"] == expected


@pytest.mark.parametrize(("key", "value"), [("features", ["amx_int8"]), ("design", "family 1 model 1")])
def test_a_time_from_another_machine_is_not_replaced(exported, facelet, key, value):
    facelet("evaluate", f"model={exported}/tiny.int8.onnx", "suite=", "seconds=0.01")
    (result,) = stored()
    next(iter(result["latency"].values()))[key] = value
    Path("results/tiny.int8.onnx.json").write_text(json.dumps(result))
    for _ in range(2):
        facelet("evaluate", f"model={exported}/tiny.int8.onnx", "suite=", "seconds=0.01")
    assert len(stored()[0]["latency"]) == 2


def test_suites_of_one_name_get_columns_of_their_own(exported, facelet):
    drawn_people("day/test", range(900, 912))
    drawn_people("night/test", range(950, 962))
    model = (f"model={exported}/tiny.int8.onnx", "seconds=0")
    printed = facelet("evaluate", *model, "suite=day/test,night/test")
    assert "day/test" in printed and "night/test" in printed
    for suite in ("day/test", "night/test", "night/test"):
        printed = facelet("evaluate", *model, f"suite={suite}", "out=apart")
    assert printed.count("test (data ") == 2


def test_runs_of_one_name_keep_their_exports_and_their_rows(trained_run, facelet):
    facelet("train", *QUICK, "data.synthetic=60", "batch=32", "steps=60", "name=tiny", "seed=1", "out=other")
    for run in (trained_run, "other"):
        facelet("export", f"checkpoint={run}", "crops=64", "min_cosine=0.9")
    files = sorted(Path("exports").glob("*/tiny.int8.onnx"))
    assert len({Embedder(path).space for path in files}) == 2
    facelet("evaluate", f"model={files[0]},{files[1]}", "suite=synthetic", "seconds=0")
    facelet("table")
    assert len({row["Model"] for row in main_table()}) == 2


def test_each_preprocessing_of_a_file_has_its_row(foreign, facelet):
    for mean in (0, 20, 40):
        facelet("evaluate", "model=theirs.onnx", f"mean={mean}", "suite=synthetic", "seconds=0")
    facelet("table")
    assert sorted(row["Model"] for row in main_table()) == [f"theirs (mean {mean} std 1)" for mean in (0, 20, 40)]


def test_changed_code_is_run_again(facelet, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("changing.py").write_text(OWN.format(pixels="x", width=8))
    facelet("train", *QUICK[4:], "backbone.name=changing:net", "steps=40", "name=own", "out=run")
    scores = []
    for number, pixels in enumerate(("x", "x.flip(2)")):
        Path("changing.py").write_text(OWN.format(pixels=pixels, width=8))
        sys.modules.pop("changing")
        facelet("evaluate", "model=run", "backbone=changing:net", "suite=synthetic", "seconds=0", f"out=r{number}")
        scores.append(only_suite(f"r{number}")["eer"])
    assert scores[0] != scores[1]


def test_changed_external_weights_are_run_again(foreign, facelet):
    onnx.save(foreign, "split.onnx", save_as_external_data=True, location="split.data")
    scores = []
    for number in range(2):
        facelet("evaluate", "model=split.onnx", "mean=0", "suite=synthetic", "seconds=0", f"out=r{number}")
        scores.append(only_suite(f"r{number}")["accuracy"])
        Path("split.data").write_bytes(bytes(Path("split.data").stat().st_size))
    assert scores[0] > 70 and scores[1] == pytest.approx(50, abs=1)


def test_external_weights_are_found_beside_the_file_and_nowhere_else(foreign, facelet):
    Path("folder").mkdir()
    onnx.save(foreign, "folder/split.onnx", save_as_external_data=True, location="ab_split.data")
    facelet("evaluate", "model=folder/split.onnx", "mean=0", "suite=", "seconds=0.01")
    Path("folder/ab_split.data").rename("split.data")
    Path("folder/split.onnx").write_bytes(Path("folder/split.onnx").read_bytes().replace(b"ab_split", b"../split"))
    assert "not beside it" in facelet.fails("evaluate", "model=folder/split.onnx", "mean=0", "suite=")


@pytest.mark.parametrize("key", ["init", "teacher.path"])
def test_a_run_is_not_finished_for_a_replaced_model(trained_run, facelet, key):
    shutil.copy(trained_run / "weights.safetensors", "start.safetensors")
    recipe = [*QUICK[5:], f"{key}=start.safetensors", "steps=2", "out=run", *(QUICK[:5] if key != "init" else ())]
    facelet("train", *recipe)
    shutil.copy("run/weights.safetensors", "start.safetensors")
    assert f"another model as {key}=" in facelet.fails("train", *recipe)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (("evaluate", "model=facelet_xs", "suite=synthetic", "mean=0", "bgr=true"), "mean= has no effect"),
        (("evaluate", "model=facelet_xs", "suite=synthetic", "camera=webcam"), "camera= has no effect"),
        (("evaluate", "model=facelet_xs", "suite=synthetic", "fit=x"), "fit= has no effect"),
        (("validate", "model=facelet_xs", "host=board"), "host= has no effect with target=local"),
        (("export", "checkpoint=facelet_xs", "crops=64"), "crops= has no effect"),
        (("table", f"results={ROOT}/eval/results", "images=x"), "images= has no effect"),
        (("train", *QUICK, "steps=1", "+trainer.loger=x"), "trainer.loger is not a setting"),
        (("train", *QUICK, "steps=1", "head.mining=hard"), "head.mining= has no effect with head=arcface"),
        (("train", *QUICK, "steps=1", "teacher.weight=2"), "teacher.weight= has no effect"),
        (("verify", "a.png", "b.png", "--far", "0.1", "--cosine", "0.3"), "--far has no effect"),
    ],
)
def test_a_setting_with_no_effect_is_an_error(facelet, command, said):
    assert said in facelet.fails(*command)


def test_together_trains_from_python_too(trained_run):
    teacher = [f"teacher.path={trained_run}", "head=none"]
    folder = train(compose(*QUICK, *teacher, "steps=1", "together=[mfn56_1x]", "out=run"))
    assert (folder / "mfn56_1x/weights.safetensors").exists()


def test_a_report_holds_only_its_own_tables(facelet):
    full = published("facelet_xs.int8.onnx")
    write_files(Path(), {"all/a.json": json.dumps(full), "few/a.json": json.dumps(full | {"targets": {}})})
    facelet("table", "results=all")
    Path("report/notes.csv").write_text("mine")
    facelet("table", "results=few")
    assert not list(Path("report").glob("targets.*")) and Path("report/notes.csv").read_text() == "mine"


def test_times_in_a_video_are_its_own(facelet):
    needs_detector()
    Gallery("people.db", Embedder(), create=True)
    first = facelet("watch", sample("cases/photos/vfr.mp4"), "--gallery", "people.db").splitlines()[0]
    assert json.loads(first)["time"] == pytest.approx(10, abs=0.3)


def test_a_video_that_is_cut_short_is_an_error(facelet):
    needs_detector()
    writer = cv2.VideoWriter("whole.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for frame in np.random.default_rng(0).integers(0, 255, (40, 64, 64, 3), np.uint8):
        writer.write(frame)
    writer.release()
    content = Path("whole.avi").read_bytes()
    Path("cut.avi").write_bytes(content[: len(content) // 2])
    Gallery("people.db", Embedder(), create=True)
    assert [now for _, now in Video(Path("whole.avi"))] == pytest.approx(np.arange(40) / 10)
    assert "cut short" in facelet.fails("watch", "cut.avi", "--gallery", "people.db")


def test_estimated_angles_are_not_given_in_degrees(facelet):
    needs_detector()
    printed = facelet("evaluate", "model=facelet_xs", f"suite={sample('cfp/cfp-raw.zip')}@angle", "seconds=0")
    assert "Pitch, much" in printed and "0 to 4" not in printed
