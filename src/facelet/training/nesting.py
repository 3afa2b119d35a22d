"""Which block of a large FaceletNet stands for each block of a small one."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from facelet.models.blocks import Conv, Residual
from facelet.models.weights import Trained
from facelet.runtime.errors import require


@dataclass
class Match:
    """A block of the small network, and the blocks of the large one that do its work."""

    small: nn.Module
    large: nn.Module
    extra: list[nn.Module] = field(default_factory=list)
    """Residual blocks that follow `large`, and that the small network lacks."""

    def large_output(self, x: Tensor) -> Tensor:
        y: Tensor = nn.Sequential(self.large, *self.extra)(x)
        return y.reshape(*y.shape[:2], 1, 1) if y.ndim == 2 else y


def convs(block: nn.Module) -> list[Conv]:
    return [layer for layer in block.modules() if isinstance(layer, Conv)]


def _kind(block: nn.Module) -> tuple[object, ...]:
    return type(block), *((layer.conv.kernel_size, layer.conv.stride) for layer in convs(block))


def match_blocks(small: nn.Module, large: nn.Module) -> list[Match]:
    too_shallow = "the larger model needs the same stages as the smaller, and as many blocks or more"
    waiting = list(small.children())
    matches: list[Match] = []
    for block in large.children():
        if waiting and _kind(block) == _kind(waiting[0]):
            matches.append(Match(waiting.pop(0), block))
        else:
            require(isinstance(block, Residual), too_shallow)
            matches[-1].extra.append(block)
    for match in matches:
        pairs = zip(convs(match.small), convs(match.large), strict=True)
        wide_enough = all(own.conv.out_channels <= theirs.conv.out_channels for own, theirs in pairs)
        require(wide_enough, "the larger model must be as wide as the smaller or wider, in every layer")
    return matches


def check_nesting(key: str, source: Trained, new: Trained) -> None:
    """`key` is `prune` or `grow`, by which `new` is to start from `source`."""
    require(source.config.name == new.config.name == "faceletnet", f"{key} takes one FaceletNet to another")
    require(source.shape == new.shape, f"{key} keeps the input, and {source.name}'s is {source.shape}: give that size")
    activation = source.config.activation
    require(activation == new.config.activation, f"{key} keeps the activation, {activation}")
    small, large = (new, source) if key == "prune" else (source, new)
    match_blocks(small.backbone, large.backbone)
