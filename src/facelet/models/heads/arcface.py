"""ArcFace: a margin on the angle (Deng et al. 2019)."""

from torch import Tensor

from facelet.models.heads.base import Classifier, add_angle


class ArcFace(Classifier):
    def penalised(self, cosine: Tensor, margin: Tensor, embeddings: Tensor) -> Tensor:
        # Past pi the cosine rises again, and would reward the worst pictures. There the margin becomes a shift.
        return add_angle(cosine, margin).where(cosine > -margin.cos(), cosine - 1 + margin.cos())
