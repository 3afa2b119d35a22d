"""Start a small FaceletNet from a larger, trained one.

Layer by layer, the small network is fitted by least squares to what the large one computes (He et al. 2017). Channels
behind an activation are selected. The trunk that residual blocks add to is linear, so it keeps its main directions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facelet.models.blocks import Conv, Residual
from facelet.training.nesting import Match, convs, match_blocks

_ROWS = 60_000  # positions that one regression is fitted on
_SENSITIVITY_CROPS = 256
_CHUNK = 64
_RIDGE = 1e-3


def _rows(maps: Tensor) -> Tensor:
    """(N, C, H, W) to (N * H * W, C)."""
    return maps.movedim(1, -1).flatten(0, -2).double()


def _enough(maps: Tensor) -> int:
    """How many crops give `_ROWS` positions."""
    return max(1, _ROWS // maps[0, 0].numel())


def _sensitivities(matches: list[Match], pixels: Tensor) -> list[Tensor]:
    """For each match's output, a (C, C) matrix that turns an error there into about the embedding's."""
    outputs = [pixels.clone().requires_grad_()]
    with torch.enable_grad():
        for match in matches:
            outputs.append(match.large_output(outputs[-1]))
        probe = (F.normalize(outputs[-1]) * torch.randn_like(outputs[-1])).sum()
        gradients = torch.autograd.grad(probe, outputs[1:-1])
    roots = []
    for gradient in gradients:
        values, vectors = torch.linalg.eigh(_rows(gradient).T.cov())
        roots.append(vectors * (values / values.mean()).clamp_min(0).sqrt() @ vectors.T)
    return [*roots, torch.eye(outputs[-1].shape[1], dtype=torch.float64)]


def _select(hidden: Tensor, wanted: Tensor, count: int) -> Tensor:
    """hidden: (M, C). wanted: (M, D). Greedily, the `count` channels that together predict `wanted` best."""
    channels = hidden.shape[1]
    covariance = torch.cat([hidden, wanted], 1).T.cov()[:channels]
    floor = _RIDGE * covariance.diagonal().mean()
    chosen: list[int] = []
    for _ in range(count):
        gain = covariance[:, channels:].square().sum(1) / (covariance.diagonal() + floor)
        gain[chosen] = -1
        best = int(gain.argmax())
        chosen.append(best)
        covariance -= covariance[:, best, None] * covariance[best] / (covariance[best, best] + floor)
    return torch.tensor(chosen)


def _main_directions(trunk: Tensor, sensitivity: Tensor, count: int) -> Tensor:
    """trunk: (M, C). Gives (count, C), turned at random so that the new channels have like variances."""
    weighted = trunk @ sensitivity
    main = torch.linalg.eigh(weighted.T.cov()).eigenvectors[:, -count:]
    rotation = torch.linalg.qr(torch.randn(count, count, dtype=torch.float64)).Q
    projection: Tensor = rotation @ main.T @ sensitivity
    return projection * trunk.var(0).mean().sqrt() / (trunk @ projection.T).var(0).mean().sqrt()


def _copy_channels(small: Conv, large: Conv, channels: Tensor) -> None:
    state = large.state_dict()
    small.load_state_dict({key: value[channels] if value.ndim else value for key, value in state.items()})


def _regress(layer: Conv, like: Conv, x: Tensor, wanted: Tensor) -> None:
    """Make `layer` give `wanted` (M, C) before its activation, with weights as large as those of `like`."""
    conv = layer.conv
    padding = (conv.padding[1], conv.padding[1], conv.padding[0], conv.padding[0])
    padded = F.pad(x, [int(usual) + extra for usual, extra in zip(padding, layer.extra, strict=True)])
    patches = _rows(F.unfold(padded, conv.kernel_size, stride=conv.stride))
    centred = patches - patches.mean(0)
    gram = centred.T @ centred
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
    weight = torch.linalg.solve(gram, centred.T @ wanted).T
    # The norm undoes any scale, but the scale sets how fast the layer learns.
    scale = like.conv.weight.square().mean().sqrt() / weight.square().mean(1).sqrt().clamp_min(1e-9)
    conv.weight.copy_((weight * scale[:, None]).reshape(conv.weight.shape))
    outputs = patches @ weight.T * scale
    assert layer.norm.running_mean is not None
    assert layer.norm.running_var is not None
    layer.norm.running_mean.copy_(outputs.mean(0))
    layer.norm.running_var.copy_(outputs.var(0))
    layer.norm.weight.copy_((outputs.var(0) + layer.norm.eps).sqrt() / scale)
    layer.norm.bias.copy_(wanted.mean(0))


def _fit_block(match: Match, small_input: Tensor, large_input: Tensor, wanted: Tensor) -> None:
    """The inputs are (N, C, H, W). wanted: (M, C), the block's output at each position."""
    *small_hidden, small_last = convs(match.small)
    *large_hidden, large_last = convs(match.large)
    if isinstance(match.small, Residual):
        wanted = wanted - _rows(small_input)
    chosen = _select(_rows(nn.Sequential(*large_hidden)(large_input)), wanted, small_last.conv.in_channels)
    first = large_hidden[0]
    before_activation = first.norm(first.conv(F.pad(large_input, first.extra)))
    _regress(small_hidden[0], first, small_input, _rows(before_activation[:, chosen]))
    for own, theirs in zip(small_hidden[0].activation.parameters(), first.activation.parameters(), strict=True):
        own.copy_(theirs[chosen])  # PReLU's slopes
    for small, large in zip(small_hidden[1:], large_hidden[1:], strict=True):  # depthwise
        _copy_channels(small, large, chosen)
    _regress(small_last, large_last, nn.Sequential(*small_hidden)(small_input), wanted)


@torch.no_grad()
def prune(large: nn.Module, small: nn.Module, pixels: Tensor) -> None:
    """Set the weights of `small`. pixels: (N, C, H, W), 0 to 255, some thousands of training crops."""
    matches = match_blocks(small.eval(), large.eval())
    sensitivities = _sensitivities(matches, pixels[:_SENSITIVITY_CROPS])
    small_input = large_input = pixels
    for index, match in enumerate(matches):
        large_output = torch.cat([match.large_output(part) for part in large_input.split(_CHUNK)])
        used = _enough(large_output)
        trunk = _rows(large_output[:used])
        channels = convs(match.small)[-1].conv.out_channels
        if index == 0:
            chosen = _select(trunk, trunk @ sensitivities[0], channels)
            _copy_channels(convs(match.small)[0], convs(match.large)[0], chosen)
            projection = torch.eye(trunk.shape[1], dtype=torch.float64)[chosen]
        else:
            if not isinstance(match.small, Residual):  # a new trunk, which lasts through the residual blocks after it
                last = index
                end = large_output[:used]
                while last + 1 < len(matches) and isinstance(matches[last + 1].small, Residual):
                    last += 1
                    end = matches[last].large_output(end)
                projection = _main_directions(_rows(end), sensitivities[last], channels)
            _fit_block(match, small_input[:used], large_input[:used], trunk @ projection.T)
        small_input = torch.cat([match.small(part) for part in small_input.split(_CHUNK)])
        large_input = large_output
