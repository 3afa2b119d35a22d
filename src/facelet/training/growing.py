"""Start a large FaceletNet from a smaller, trained one, with the same output (Net2Net, Chen et al. 2016).

New channels keep their random weights, and no old channel reads them yet. New residual blocks add nothing yet.
"""

import torch
from torch import nn

from facelet.training.nesting import convs, match_blocks


@torch.no_grad()
def grow(small: nn.Module, large: nn.Module) -> None:
    """Set the weights of `large`."""
    for match in match_blocks(small, large):
        wider = match.large.state_dict()
        for key, trained in match.small.state_dict().items():
            if trained.ndim == 4:
                wider[key][: len(trained)] = 0
            wider[key][tuple(map(slice, trained.shape))] = trained
        for block in match.extra:
            convs(block)[-1].norm.weight.zero_()
