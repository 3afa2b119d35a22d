import json
from pathlib import Path

import numpy as np
import pytest

from facelet.api.export_options import ExportOptions, run_data
from facelet.data.config import DataConfig
from facelet.data.datasets import Listing
from facelet.evaluation.camera import at_pixels
from facelet.evaluation.held_out import HeldOutSets
from facelet.models.inference import embedding_function
from facelet.models.weights import load_trained
from facelet.runtime import FaceletError
from facelet.training.compose import compose
from facelet.training.run import train
from helpers import QUICK, TINY, people_files, write_files
from training.stops import metrics

PEOPLE = [f"p{number:02}" for number in range(24)]


@pytest.mark.parametrize("settings", [{"pixels": 12}, {"enrol": "0.*", "probe": "[12].PNG"}, {}])
def test_a_further_set_matches_a_naive_loop(trained_run, tmp_path, settings):
    path = str(write_files(tmp_path / "dev", people_files(PEOPLE, 3)))
    data = Listing(DataConfig(synthetic=4, dev=[{"name": "mine", "path": path, "far": 0.01, **settings}])).load()
    embed, faces = embedding_function(load_trained(trained_run).backbone, 56), data.further[0][1]
    crops = faces.take(np.arange(72))
    enrolled, probes = embed(crops), embed(at_pixels(crops, 12) if "pixels" in settings else crops)
    genuine, impostors = [], []
    for i in range(72):
        for j in range(72):
            chosen = i % 3 == 0 and j % 3 > 0 if "enrol" in settings else i != j if settings else i < j
            if chosen:
                (genuine if i // 3 == j // 3 else impostors).append(enrolled[i] @ probes[j])
    threshold = sorted(impostors, reverse=True)[len(impostors) // 100]
    assert HeldOutSets(data).verify(embed)["mine"].tar == pytest.approx(np.mean(np.array(genuine) > threshold))


def test_a_run_logs_every_set_and_keeps_the_best_mean():
    train(compose(*QUICK, "data.dev=[{name:far,pixels:8}]", "steps=12", "trainer.checks=3", "out=run"))
    rows = metrics("run")
    means = [float(row["held_out_tar_1e-02"]) + float(row["far_tar_1e-02"]) for row in rows]
    best = max(range(3), key=lambda check: (means[check], check))
    assert load_trained("run/best.safetensors").training["images_seen"] == 16 * int(rows[best]["step"])


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("{name:a,probe:'*.gif'}", "no file matches *.gif"),
        ("{name:a,far:1e-5}", "too few for FAR 1e-05"),
        ("{pixels:16}", "needs a name"),
        ("{name:a},{name:a}", "different names"),
    ],
)
def test_a_bad_set_is_refused_before_training(facelet, entry, said):
    assert said in facelet.fails("train", *QUICK, f"data.dev=[{entry}]")
    assert not list(Path().iterdir())


def test_export_holds_out_whom_the_run_did_after_the_data_has_changed(tmp_path):
    photos = write_files(tmp_path / "photos", people_files(PEOPLE))
    train(compose(*TINY, f"data.path={photos}", "steps=1", "batch=4", "out=run"))
    held_out = sorted(json.loads(Path("run/held_out.json").read_text())["people"])

    def exported():
        return run_data(ExportOptions("run"), Path("run/weights.safetensors"), load_trained("run").training)[1].people

    assert len(held_out) == 4 and exported() == held_out
    write_files(photos, people_files(["a newcomer"]))
    assert exported() == held_out
    trained_on = min(set(PEOPLE) - set(held_out))
    (photos / held_out[0]).rename(photos / "renamed")
    (photos / trained_on).rename(photos / held_out[0])
    assert exported() == held_out[1:]
    Path("run/held_out.json").unlink()  # as in a run of release 0.1
    with pytest.raises(FaceletError, match="no record of whom it held out"):
        exported()
