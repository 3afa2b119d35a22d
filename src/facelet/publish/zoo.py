"""Put a trained model into the zoo."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from facelet.data.datasets import DataConfig, load_data
from facelet.data.faces import Faces
from facelet.evaluation.camera import at_pixels
from facelet.evaluation.metrics import FARS, all_pairs
from facelet.export.pipeline import Calibration, export
from facelet.export.stored import CALIBRATION
from facelet.models.inference import raw_embeddings
from facelet.models.weights import WEIGHTS, Trained, load_trained
from facelet.runtime.embedder import unit
from facelet.runtime.errors import require

_CROPS = 4096


def _held_out_tar(trained: Trained, dev: Faces) -> float:
    """The mean over all rates, on sharp crops and with every other one at 16 pixels: the zoo is meant for both."""
    sharp = dev.take(np.arange(len(dev)))
    mixed = sharp.copy()
    mixed[::2] = at_pixels(sharp[::2], 16)
    views = (unit(raw_embeddings(trained.backbone, trained.size, crops)) for crops in (sharp, mixed))
    scores = (all_pairs(view, dev.labels) for view in views)
    return float(np.mean([found.tar for each in scores for found in filter(None, map(each.threshold, FARS))]))


def add(source: Path, zoo: Path, data: DataConfig, finetune: int = 0) -> Path:
    """Export from the weights as the zoo stores them, in float16. Worse weights never replace better ones."""
    faces, dev = load_data(data)
    require(dev, "a zoo model needs held-out people for its thresholds")
    assert dev
    with tempfile.TemporaryDirectory() as scratch:
        staged = Path(scratch)
        load_trained(source).save(staged / WEIGHTS, half=True)
        trained = load_trained(staged)
        folder = zoo / trained.name
        if (folder / WEIGHTS).exists() and (current := load_trained(folder)).fingerprint != trained.fingerprint:
            new, old = _held_out_tar(trained, dev), _held_out_tar(current, dev)
            require(new > old, f"{source} has a mean held-out TAR of {new:.2%}, and {folder} has {old:.2%}")
        export(trained, staged, Calibration(faces, dev, _CROPS, finetune))
        folder.mkdir(parents=True, exist_ok=True)
        for name in (WEIGHTS, CALIBRATION, "export.json", f"{trained.name}.int8.tflite", f"{trained.name}.int8.onnx"):
            shutil.copyfile(staged / name, folder / name)
    return folder
