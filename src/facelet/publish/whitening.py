"""Centre a trained model's embeddings, and even out their variances a little. It costs nothing to run.

A student learns the coarse directions best, such as sex and age, and strangers share those. Giving them less weight
helps most on poor and turned faces. Full whitening would raise the noise of the finest directions too far.
"""

import torch
from torch.nn import functional as F

from facelet.data.faces import Faces
from facelet.models.blocks import Conv
from facelet.models.inference import raw_embeddings
from facelet.models.weights import Trained

POWER = 0.2
"""Each direction is divided by this power of its variance. One half is full whitening."""

_CROPS = 4096
_FLOOR = 0.02  # of the mean variance


@torch.no_grad()
def whiten(trained: Trained, faces: Faces) -> None:
    """Fold the change into the last layer. It is fitted on the labelled faces, which are the most typical."""
    labelled = faces.subset(faces.labelled)
    crops = labelled.take(labelled.sample(_CROPS))
    embeddings = torch.from_numpy(raw_embeddings(trained.backbone.eval(), trained.shape, crops))
    variances, directions = torch.linalg.eigh(F.normalize(embeddings).T.cov())
    matrix = directions * (variances / variances.mean() + _FLOOR) ** -POWER @ directions.T

    *_, last = (layer for layer in trained.backbone.modules() if isinstance(layer, Conv))
    norm = last.norm
    assert norm.running_mean is not None
    assert norm.running_var is not None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    scale = 1 / gain.abs().mean()  # keeps the weights' size, so that training can go on from them
    mix = scale * matrix * gain
    last.conv.weight.copy_((mix @ last.conv.weight.flatten(1)).view_as(last.conv.weight))
    norm.running_mean.copy_(mix @ norm.running_mean)
    norm.running_var.copy_(scale**2 * (embeddings @ matrix).var(0))
    norm.weight.copy_((norm.running_var + norm.eps).sqrt() / scale)
    norm.bias.copy_(matrix @ (norm.bias - embeddings.mean(0)))
    trained.training = trained.training | {"whitened": POWER}
