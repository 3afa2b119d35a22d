"""CosFace: a margin on the cosine (Wang et al. 2018)."""

from torch import Tensor

from facelet.models.heads.base import Classifier


class CosFace(Classifier):
    def penalised(self, cosine: Tensor, margin: Tensor, embeddings: Tensor) -> Tensor:
        return cosine - margin
