"""The classical baseline (Turk and Pentland 1991): whitened PCA of grey pixels."""

import numpy as np
import sklearn
from sklearn.decomposition import PCA

from facelet.data.faces import Faces
from facelet.data.stores import digest
from facelet.evaluation.models import Model
from facelet.evaluation.records import ModelFacts
from facelet.runtime.engines import Floats
from facelet.runtime.images import Pixels, shrink
from facelet.runtime.metadata import self_test_input

_SIZE = 56
_COMPONENTS = 128
_CROPS = 4000


def _grey(crops: Pixels) -> Floats:
    """Each picture with its own brightness and contrast taken out."""
    rows = (shrink(crops, _SIZE) @ np.array([0.299, 0.587, 0.114], np.float32)).reshape(len(crops), -1)
    return np.asarray((rows - rows.mean(1, keepdims=True)) / (rows.std(1, keepdims=True) + 1), np.float32)


def eigenfaces(training: Faces) -> Model:
    rows = _grey(training.take(training.sample(_CROPS), _SIZE))
    pca = PCA(min(_COMPONENTS, len(rows) - 1), whiten=True, svd_solver="randomized", random_state=0).fit(rows)
    matrix = (pca.components_.T / np.sqrt(pca.explained_variance_ + 1e-9)).astype(np.float32)

    def raw(crops: Pixels) -> Floats:
        return np.asarray((_grey(crops) - pca.mean_) @ matrix, np.float32)

    facts = ModelFacts(
        name="eigenfaces",
        precision="float",
        format="numpy",
        sha256=digest([training.fingerprint, _SIZE, _COMPONENTS, _CROPS]),
        size=_SIZE,
        embedding=matrix.shape[1],
        bytes=matrix.nbytes,
        macs=matrix.size,
        synthetic=training.synthetic,
    )
    crop = self_test_input(_SIZE)
    return Model(facts, f"scikit-learn {sklearn.__version__}", raw, lambda: raw(crop))
