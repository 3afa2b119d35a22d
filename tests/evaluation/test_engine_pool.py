import shutil

import joblib
import numpy as np
import pytest

from facelet.evaluation.engine_pool import raw_on_all_cores
from facelet.evaluation.models import open_model
from facelet.runtime import Embedder, FaceletError
from helpers import ROOT


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
@pytest.mark.parametrize("count", [1, 33, 101])
def test_several_engines_give_exactly_what_one_does(monkeypatch, kind, count):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    embedder = Embedder(ROOT / f"zoo/facelet_xxs/facelet_xxs.int8.{kind}")
    crops = np.random.default_rng(count).integers(0, 256, (count, 112, 112, 3), np.uint8)
    assert np.array_equal(raw_on_all_cores(embedder, crops), [embedder.raw(crop[None])[0] for crop in crops])


def test_a_file_that_is_replaced_meanwhile_is_not_scored_under_its_old_hash(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    shutil.copyfile(ROOT / "zoo/facelet_xxs/facelet_xxs.int8.onnx", "mine.onnx")
    (model,) = open_model("mine.onnx")
    shutil.copyfile(ROOT / "zoo/facelet_xs/facelet_xs.int8.onnx", "mine.onnx")
    with pytest.raises(FaceletError, match="has changed"):
        model.raw(np.zeros((64, 112, 112, 3), np.uint8))
