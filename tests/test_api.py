"""facelet from Python: results that feed each other, Lightning's parts, and studies."""

import csv
import json
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger

from facelet.api import FaceletError, evaluate, export, study, table, train, validate
from facelet.api.grid import plan
from facelet.api.studying import _of_study_file
from facelet.runtime import Embedder
from facelet.training.compose import compose
from facelet.training.config import TrainConfig
from helpers import ROOT, write_files

TINY = {"backbone": {"name": "faceletnet", "width": 0.25, "depth": 0.25, "embedding": 32}, "size": 56, "batch": 32}
QUICK = TINY | {"data": {"name": "synthetic", "synthetic": 60}, "trainer": {"checks": 1}}


def test_each_result_feeds_the_next_call(exported):
    results = evaluate(exported, suite="synthetic", seconds=0.02)
    assert [each.model.kind for each in results] == ["float.onnx", "float.tflite", "int8.onnx", "int8.tflite"]
    stored = json.loads(Path("results/tiny.int8.onnx.json").read_text())["suites"]["synthetic"]
    assert results["int8.onnx"].suites["synthetic"].figures.accuracy == stored["accuracy"]
    assert len(table([results[0], results["int8.onnx"]]).by_title["Accuracy and latency"].rows) == 2
    assert "<table>" in results._repr_html_() and results.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_dict_chooses_its_group_and_text_stays_text():
    run = train(**QUICK, steps=1, out=Path("a, b=[c] ${HOME} é"))
    assert run.folder.name == "a, b=[c] ${HOME} é" and (run.folder / "weights.safetensors").exists()
    assert run.history[-1]["step"] == 1 and "synthetic" in run.name


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: train(stepz=1), "stepz is not a setting"),
        (lambda: train(optim={"lr": "fast"}), "optim.lr"),
        (lambda: train(experiment="none such"), "."),
        (lambda: train(**QUICK, head={"k": 3}), "has no effect"),
        (lambda: export("nothing"), "does not exist"),
        (lambda: export("facelet_xs", crop=3), "crop is not a setting"),
        (lambda: evaluate(), "model= is needed"),
        (lambda: evaluate("facelet_xs", suite=[], seconds=0, out="/proc/none"), "/proc/none"),
        (lambda: validate("facelet_xs", host="board"), "has no effect with target=local"),
        (lambda: table("nothing"), "does not exist"),
        (lambda: study(stepz=[1, 2], suite="synthetic"), "stepz is not a setting"),
        (lambda: study(export={"crop": 1}, suite="synthetic"), "crop is not a setting"),
    ],
)
def test_a_mistake_raises_and_never_exits(call, said):
    with pytest.raises(FaceletError, match=said):
        call()


@pytest.mark.parametrize("way", ["facelet_xs", "zoo/facelet_xs", ROOT / "zoo/facelet_xs"])
def test_a_model_is_named_in_the_same_ways_everywhere(way, facelet):
    assert Embedder(way).path == ROOT / "zoo/facelet_xs/facelet_xs.int8.onnx"
    assert "facelet_xs" in facelet("inspect", ROOT / "zoo/facelet_xs")
    assert len(evaluate(way, suite=[], seconds=0.01)) == 2


def test_a_new_key_keeps_the_folders_of_earlier_runs():
    """The hashes are those of release 0.1.0."""
    assert compose("experiment=demo").folder.name == "demo-f25935"
    assert compose("experiment=demo", "channels=1").folder != compose("experiment=demo").folder
    assert TrainConfig().recipe()["channels"] == 3


def test_fine_tuning_tells_when_it_did_harm():
    keys = {"init": "facelet_xs", "data": {"synthetic": 60}, "batch": 32, "trainer": {"checks": 1}}
    wrecked = train(**keys, steps=4, optim={"fine_tune": 10, "anchor": 0, "warmup": 0})
    (change,) = wrecked.changes
    assert change.low <= change.after - change.before <= change.high < 0 and "did harm" in str(wrecked)
    (same,) = train(**keys, steps=1, optim={"fine_tune": 1e-9}).changes
    assert same.before == change.before and same.verdict == "no sure change"


def test_any_logger_gets_the_config_and_the_metrics(facelet):
    class Counting(Callback):
        steps = 0

        def on_train_batch_end(self, *_):
            self.steps += 1

    logger, counting = CSVLogger("logs"), Counting()
    train(**QUICK, steps=3, logger=logger, callbacks=[counting])
    assert counting.steps == 3 and "backbone.width: 0.25" in Path(logger.log_dir, "hparams.yaml").read_text()
    run = train(**QUICK, steps=2, logger="csv")
    (logged,) = csv.DictReader(next(run.folder.glob("*/version_0/metrics.csv")).read_text().splitlines())
    assert float(logged["held_out_eer"]) == pytest.approx(run.history[-1]["held_out_eer"], abs=1e-5)
    assert not (run.folder / "tensorboard").exists()


def test_lightnings_callbacks_and_strategy_come_from_the_config():
    stopping = {"_target_": "lightning.pytorch.callbacks.EarlyStopping", "monitor": "held_out_eer", "min_delta": 1}
    trainer = {"checks": 10, "strategy": "auto", "callbacks": {"stop": stopping | {"patience": 1}}}
    run = train(**QUICK | {"trainer": trainer}, steps=20)
    assert run.history[-1]["step"] == 4
    assert train(**QUICK | {"trainer": trainer}, steps=20).history == run.history
    with pytest.raises(FaceletError, match="not one of Lightning's"):
        train(**QUICK | {"trainer": {"strategy": "fast"}}, steps=1)


def test_the_designs_grid_has_36_runs_of_their_own():
    keys = _of_study_file("design")
    assert keys.pop("suite") == "lfw,cfp_fp"
    for data in ("casia", "vggface2"):
        cells = plan([f"{key}={value}" for key, value in keys.items()] + [f"data={data}"])
        assert len({cell.config.folder for cell in cells}) == 36


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    """The shipped study, shrunk. With batch=30, triplet cells fail."""
    keys = {"study": "design", "backbone": "mobilefacenet", "size": 32, "head": ["softmax", "triplet"], "seed": [0, 1]}
    keys |= {"backbone.width": 0.25, "backbone.depth": 0.2, "batch": 30, "steps": 40, "trainer": {"checks": 1}}
    keys |= {"data": {"name": "synthetic", "synthetic": 40}, "suite": "synthetic", "seconds": 0.02}
    keys |= {"export": {"crops": 32, "min_cosine": 0.9}, "out": tmp_path_factory.mktemp("study")}
    return keys, study(**keys)


def test_a_study_survives_failed_cells_and_resumes(small_study):
    keys, found = small_study
    assert [(cell.settings["head"], bool(cell.failure)) for cell in found.cells] == [
        *[("softmax", False)] * 2,
        *[("triplet", True)] * 2,
    ]
    assert "head.k=4" in found.failed[0].failure
    (row,) = csv.DictReader((found.folder / "study.csv").read_text().splitlines())
    exact, int8 = (
        [cell.results[kind].suites["synthetic"].figures.accuracy for cell in found.cells[:2]]
        for kind in ("float", "int8")
    )
    assert row["Synthetic pairs: int8"] == f"{statistics.fmean(int8):.2f} ± {statistics.stdev(int8):.2f}"
    assert float(row["Synthetic pairs: change"].split()[0]) == pytest.approx((sum(int8) - sum(exact)) / 2, abs=0.006)
    assert (row["head"], row["Seeds"]) == ("softmax", "2") and float(row["ms: int8"]) > 0

    written = {path: path.stat().st_mtime for path in found.folder.glob("cells/*/*/*.*")}
    again = study(**keys | {"head": ["softmax"]})
    assert not again.failed and {path: path.stat().st_mtime for path in written} == written


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_studys_table_compiles(small_study):
    body = (small_study[1].folder / "study.tex").read_text()
    write_files(
        Path(),
        {"page.tex": rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"},
    )
    assert subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], capture_output=True).returncode == 0


def test_a_study_runs_through_submitit(facelet):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    words = ["backbone.width=0.25", "backbone.depth=0.2", "size=32", "head=softmax", "batch=30", "steps=40", "seed=0"]
    words += ["data=synthetic", "data.synthetic=40", "suite=synthetic", "export.crops=32", "export.min_cosine=0.9"]
    facelet("study", *words, "trainer.checks=1", "hydra/launcher=submitit_local", "seconds=0", "format=onnx")
    assert list(Path("study/jobs/.submitit").iterdir()) and "int8" in Path("study/study.csv").read_text()


@pytest.mark.parametrize(
    ("content", "said"), [(b"head: [a\n", "not YAML"), (b"\xe9: 1\n", "UTF-8"), (b"", "must map keys to values")]
)
def test_a_bad_study_file_is_told_in_one_line(facelet, content, said):
    Path("grid.yaml").write_bytes(content)
    assert said in facelet.fails("study", "study=grid.yaml")
