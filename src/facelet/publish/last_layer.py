"""Centre a trained model's embeddings and map them linearly. Folded into the last layer, that costs nothing to run."""

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.data.faces import Faces
from facelet.models.blocks import Conv
from facelet.models.inference import raw_embeddings
from facelet.models.weights import Trained

POWER = 0.2
"""Whitening divides each direction by this power of its variance. One half is full whitening."""
STRETCH = 0.5
"""Where alignment lies between the best rotation (0) and the best of all linear maps (1)."""

_FLOOR = 0.02  # of the mean variance
_WHITENING_CROPS = 4096
_ALIGNMENT_CROPS = 16384


def _embeddings(faces: Faces, crops: int, *models: Trained) -> list[Tensor]:
    """Each model's (N, D), of the same labelled faces. Those are the most typical."""
    labelled = faces.subset(faces.labelled)
    pixels = labelled.take(labelled.sample(crops))
    return [torch.from_numpy(raw_embeddings(model.backbone.eval(), model.shape, pixels)) for model in models]


@torch.no_grad()
def _fold(trained: Trained, embeddings: Tensor, matrix: Tensor) -> None:
    """Make the model give (x - mean) @ matrix in place of x. embeddings: (N, D), a sample of x. matrix: (D, D)."""
    *_, last = (layer for layer in trained.backbone.modules() if isinstance(layer, Conv))
    norm = last.norm
    assert norm.running_mean is not None
    assert norm.running_var is not None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    scale = 1 / gain.abs().mean()  # keeps the weights' size, so that training can go on from them
    mix = scale * matrix.T * gain
    last.conv.weight.copy_((mix @ last.conv.weight.flatten(1)).view_as(last.conv.weight))
    norm.running_mean.copy_(mix @ norm.running_mean)
    norm.running_var.copy_(scale**2 * (embeddings @ matrix).var(0))
    norm.weight.copy_((norm.running_var + norm.eps).sqrt() / scale)
    norm.bias.copy_((norm.bias - embeddings.mean(0)) @ matrix)


def whiten(trained: Trained, faces: Faces) -> None:
    """Even out the variances a little.

    A student learns the coarse directions best, such as sex and age, and strangers share those. Giving them less weight
    helps most on poor and turned faces. Full whitening would raise the noise of the finest directions too far.
    """
    (embeddings,) = _embeddings(faces, _WHITENING_CROPS, trained)
    variances, directions = torch.linalg.eigh(F.normalize(embeddings).T.cov())
    _fold(trained, embeddings, directions * (variances / variances.mean() + _FLOOR) ** -POWER @ directions.T)
    trained.training = trained.training | {"whitened": POWER}


def align(trained: Trained, earlier: Trained, faces: Faces) -> None:
    """Bring the embeddings nearer to `earlier`'s, whose galleries they must match.

    A rotation alone keeps the model's own cosines. Least squares comes nearer, and gives up some of what is new.
    """
    embeddings, wanted = _embeddings(faces, _ALIGNMENT_CROPS, trained, earlier)
    own = F.normalize(embeddings - embeddings.mean(0))
    wanted = F.normalize(wanted)
    left, _, right = torch.linalg.svd(own.T @ wanted)
    least_squares = torch.linalg.lstsq(own, wanted, driver="gelsd").solution
    _fold(trained, embeddings, torch.lerp(left @ right, least_squares, STRETCH))
    trained.training = trained.training | {"aligned_with": earlier.fingerprint}
