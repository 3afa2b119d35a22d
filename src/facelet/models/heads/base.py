"""What the heads share."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facelet.runtime.errors import require


@dataclass
class HeadConfig:
    name: str = "arcface"
    margin: float = 0.5
    scale: float = 32.0
    warmup: float = 0.2
    """The share of the run over which the margin grows from zero."""
    sample: float = 1.0
    """The share of the classes that each step scores (PartialFC). The batch's own people are always among them."""
    mining: str = "semihard"
    k: int = 4
    """Pictures of each person in a triplet batch."""
    args: dict[str, Any] = field(default_factory=dict)
    """Further keywords for a head of your own."""

    def __post_init__(self) -> None:
        require(0 <= self.margin <= 1.5, f"head.margin must be from 0 to 1.5, not {self.margin}")
        require(self.scale > 0, f"head.scale must be positive, not {self.scale}")
        require(0 <= self.warmup <= 1, f"head.warmup is a share from 0 to 1, not {self.warmup}")
        require(0 < self.sample <= 1, f"head.sample is a share above 0 and up to 1, not {self.sample}")
        require(self.mining in ("semihard", "hard"), f"head.mining must be semihard or hard, not {self.mining}")
        require(self.k >= 2, f"head.k must be at least 2, not {self.k}")


class Loss(NamedTuple):
    value: Tensor
    stats: dict[str, Tensor]


def l2_normalize(embeddings: Tensor) -> Tensor:
    """Unit rows in float32. The floor on the length keeps the gradient at a zero embedding within float16."""
    return F.normalize(embeddings.float(), eps=1e-2)


class Head(nn.Module):
    """Called with embeddings, labels and `ramp`, the share of the margin that is in force.

    embeddings: (N, D). labels: (N,), negative for a row that names nobody. Such a row adds nothing to the loss. It is
    masked and not removed, so that shapes stay static.
    """

    def __init__(self, config: HeadConfig, embedding: int, classes: int) -> None:
        super().__init__()
        self.config = config


class Classifier(Head):
    """Cross-entropy against one centre a person, with class sampling (An et al. 2022)."""

    def __init__(self, config: HeadConfig, embedding: int, classes: int) -> None:
        super().__init__(config, embedding, classes)
        self.centres = nn.Parameter(torch.randn(classes, embedding) * 0.01)

    def scores(self, embeddings: Tensor, centres: Tensor) -> Tensor:
        """embeddings: (N, D). centres: (classes, D). Gives (N, classes)."""
        return l2_normalize(embeddings) @ F.normalize(centres).T

    def logits(self, scores: Tensor, labels: Tensor, embeddings: Tensor, ramp: Tensor) -> Tensor:
        own = self.penalised(scores.gather(1, labels[:, None])[:, 0], self.config.margin * ramp, embeddings)
        return self.config.scale * scores.scatter(1, labels[:, None], own[:, None])

    def penalised(self, cosine: Tensor, margin: Tensor, embeddings: Tensor) -> Tensor:
        """cosine: (N,), to each picture's own centre. Gives it with the margin taken off."""
        raise NotImplementedError

    def forward(self, embeddings: Tensor, labels: Tensor, ramp: Tensor) -> Loss:
        centres: Tensor = self.centres
        labelled = labels >= 0
        labels = labels.clamp_min(0)
        count = max(round(len(centres) * self.config.sample), 2 * len(labels))
        if count < len(centres):
            priority = torch.rand(len(centres), device=centres.device).index_fill_(0, labels, 2)
            chosen = priority.topk(count).indices.sort().values
            centres = centres[chosen]
            labels = torch.searchsorted(chosen, labels)
        scores = self.scores(embeddings, centres)
        losses = F.cross_entropy(self.logits(scores, labels, embeddings, ramp), labels, reduction="none")
        right = (scores.argmax(1) == labels).float()
        return Loss(masked_mean(losses, labelled), {"accuracy": masked_mean(right, labelled)})


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Zero if the mask is empty."""
    return (values * mask).sum() / mask.sum().clamp_min(1)


def add_angle(cosine: Tensor, angle: Tensor) -> Tensor:
    """cos(theta + angle) without acos, whose slope is infinite at -1 and 1."""
    return cosine * angle.cos() - (1 - cosine**2).clamp_min(1e-6).sqrt() * angle.sin()
