"""AdaFace: a margin that follows picture quality, read from the embedding's length (Kim et al. 2022)."""

import torch
from torch import Tensor

from facelet.models.heads.base import Classifier, HeadConfig, Loss, add_angle, masked_mean

_CONCENTRATION = 0.333  # the paper's h


class AdaFace(Classifier):
    lengths: Tensor
    """Running mean and standard deviation; zero before the first step."""

    def __init__(self, config: HeadConfig, embedding: int, classes: int) -> None:
        super().__init__(config, embedding, classes)
        self.register_buffer("lengths", torch.zeros(2))

    def forward(self, embeddings: Tensor, labels: Tensor, ramp: Tensor) -> Loss:
        length = embeddings.detach().float().norm(dim=1)
        labelled = labels >= 0
        mean = masked_mean(length, labelled)
        deviation = masked_mean((length - mean) ** 2, labelled).sqrt()
        updated = self.lengths.lerp(torch.stack([mean, deviation]), torch.where(self.lengths[0] > 0, 0.01, 1.0))
        self.lengths.copy_(updated.where(updated.isfinite() & labelled.any(), self.lengths))
        return super().forward(embeddings, labels, ramp)

    def penalised(self, cosine: Tensor, margin: Tensor, embeddings: Tensor) -> Tensor:
        length = embeddings.detach().float().norm(dim=1)
        quality = ((length - self.lengths[0]) / (self.lengths[1] + 1e-3) * _CONCENTRATION).clamp(-1, 1)
        angle = -margin * quality
        # The angle with its margin stays between 0 and pi.
        outside = angle.sign() * cosine < -angle.cos()
        return torch.where(outside, -angle.sign(), add_angle(cosine, angle)) - margin * (quality + 1)
