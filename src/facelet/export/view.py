"""How a PyTorch tensor relates to a tensor of the graph."""

from dataclasses import dataclass

from torch import Tensor

IMAGES = 2
"""In the batch that is traced. With one, an op that mixes images would pass."""


@dataclass(frozen=True, eq=False)
class View:
    """Reshapes, transposes, slices and flips change the index alone. So NHWC or BGR costs no op of its own."""

    name: str
    index: Tensor
    """Of the PyTorch tensor's shape: the place of each of its values in the graph's flattened (IMAGES, C, H, W)."""
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Zeros around it, at the top, left, bottom and right, which the next convolution will take over."""
