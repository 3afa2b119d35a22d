"""A margin loss whose class centres come from the teacher, so that it needs no labels and learns no centres.

Matching a teacher's embedding also teaches its noise, and lets an unsure student drift towards the average face. A
person's mean embedding has less noise, and the other centres push the student away from that average.
"""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facelet.data.faces import Faces
from facelet.training.teacher import Projection

SCALE = 32.0
MARGIN = 0.3
SAME_PERSON = 0.45
"""A centre this close to a face's own may be the same person, or a parent of a blend, and so is no rival."""

_STRANGERS = 4096
_CHUNK = 8192


class Centres(NamedTuple):
    """Means of the teacher's embeddings."""

    people: Tensor
    """(people, T), by label."""
    strangers: Tensor
    """(S, T): some unlabelled photos, each taken for a person."""

    @classmethod
    def of(cls, faces: Faces, cache: Path) -> Self:
        """`cache` is from `Teacher.cache`."""
        cached = np.load(cache, mmap_mode="r")

        def embeddings(rows: np.ndarray) -> Tensor:
            return torch.from_numpy(cached[rows]).float().mean(1)

        sums = torch.zeros(len(faces.people), cached.shape[-1])
        labelled = np.flatnonzero(faces.labelled)
        for rows in np.split(labelled, range(_CHUNK, len(labelled), _CHUNK)):
            sums.index_add_(0, torch.from_numpy(faces.labels[rows]), embeddings(rows))
        counts = torch.from_numpy(np.bincount(faces.labels[labelled], minlength=len(sums)))
        strangers = np.random.default_rng(0).permutation(np.flatnonzero(~faces.labelled))[:_STRANGERS]
        return cls(sums / counts[:, None], embeddings(np.sort(strangers)))


class Contrast(nn.Module):
    """CosFace (Wang et al. 2018). A face's own centre is its person's or, with no label, the teacher's view of it."""

    centres: Tensor

    def __init__(self, centres: Centres, projection: Projection) -> None:
        super().__init__()
        self.register_buffer("centres", projection(torch.cat(centres).to(projection.mean.device)))

    def forward(self, unit: Tensor, labels: Tensor, target: Tensor) -> Tensor:
        """unit, target: (N, D) unit rows, the student's and the teacher's. labels: (N,), negative if unknown."""
        own = self.centres[labels.clamp_min(0)].where(labels[:, None] >= 0, target)
        rivals = (unit @ self.centres.T).masked_fill(own @ self.centres.T > SAME_PERSON, -torch.inf)
        logits = SCALE * torch.cat([(unit * own).sum(1, keepdim=True) - MARGIN, rivals], 1)
        return F.cross_entropy(logits, torch.zeros_like(labels))
