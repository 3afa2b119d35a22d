"""Plain softmax over people, with no normalisation and no margin."""

from torch import Tensor

from facelet.models.heads.base import Classifier


class Softmax(Classifier):
    def scores(self, embeddings: Tensor, centres: Tensor) -> Tensor:
        return embeddings.float() @ centres.T

    def logits(self, scores: Tensor, labels: Tensor, embeddings: Tensor, ramp: Tensor) -> Tensor:
        return scores
