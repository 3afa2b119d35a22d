"""AdaFace: a margin that follows picture quality, read from the embedding's length (Kim et al. 2022)."""

import torch
from torch import Tensor

from facelet.models.heads.base import Classifier, HeadConfig, add_angle

_CONCENTRATION = 0.333  # the paper's h


class AdaFace(Classifier):
    lengths: Tensor
    """Running mean and standard deviation; zero before the first step."""

    def __init__(self, config: HeadConfig, embedding: int, classes: int) -> None:
        super().__init__(config, embedding, classes)
        self.register_buffer("lengths", torch.zeros(2))

    def penalised(self, cosine: Tensor, margin: Tensor, embeddings: Tensor) -> Tensor:
        length = embeddings.detach().float().norm(dim=1)
        now = torch.stack([length.mean(), length.std(correction=0)])
        updated = self.lengths.lerp(now, torch.where(self.lengths[0] > 0, 0.01, 1.0))
        self.lengths.copy_(updated.where(updated.isfinite(), self.lengths))
        quality = ((length - self.lengths[0]) / (self.lengths[1] + 1e-3) * _CONCENTRATION).clamp(-1, 1)
        angle = -margin * quality
        # The angle with its margin stays between 0 and pi.
        outside = angle.sign() * cosine < -angle.cos()
        return torch.where(outside, -angle.sign(), add_angle(cosine, angle)) - margin * (quality + 1)
