"""Triplet loss on squared distances, with semi-hard (Schroff et al. 2015) or hard mining (Hermans et al. 2017)."""

import torch
from torch import Tensor

from facelet.models.heads.base import Head, Loss, l2_normalize

_FAR = 8.0  # beyond any squared distance between unit vectors


class Triplet(Head):
    def forward(self, embeddings: Tensor, labels: Tensor, ramp: Tensor) -> Loss:
        unit = l2_normalize(embeddings)
        distance = 2 - 2 * unit @ unit.T
        labelled = (labels[:, None] >= 0) & (labels >= 0)
        same = labelled & (labels[:, None] == labels)
        different = labelled & ~same
        negatives = different.sum(1, keepdim=True)
        valid = same & ~torch.eye(len(same), dtype=torch.bool, device=same.device) & (negatives > 0)
        nearest_first = distance.masked_fill(~different, _FAR).sort(1).values
        if self.config.mining == "hard":
            positive = distance.masked_fill(~valid, -_FAR).amax(1, keepdim=True)
            negative = nearest_first[:, :1]
            valid = valid.any(1, keepdim=True)
        else:
            # For each pair, the nearest negative beyond the positive; failing that, the furthest one.
            beyond = torch.searchsorted(nearest_first.detach(), distance.detach(), right=True)
            positive = distance
            negative = nearest_first.gather(1, beyond.minimum(negatives - 1).clamp_min(0))
        losses = (positive - negative + self.config.margin).relu() * valid
        count = valid.sum().clamp_min(1)
        return Loss(losses.sum() / count, {"active": (losses > 0).sum() / count})
