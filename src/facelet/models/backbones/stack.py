"""Build a network stage by stage."""

from collections.abc import Callable

from torch import nn

from facelet.models.backbones.config import BackboneConfig
from facelet.models.blocks import Stem, global_depthwise, round_channels, strided
from facelet.runtime.shapes import InputShape


class Stack:
    """Collects layers, and keeps track of the channels and of the map's height and width."""

    def __init__(
        self,
        config: BackboneConfig,
        shape: InputShape,
        channels: int,
        *,
        kernel: int,
        stride: int,
        multiple: int = 8,
        least: int = 8,
    ) -> None:
        """`channels`, `kernel` and `stride` are the stem's. Widths are a `multiple` of that, and at `least` that."""
        self.config = config
        self.activation = config.activation
        self.multiple = multiple
        self.least = least
        self.channels = self.scaled(channels)
        self.size = strided((shape.height, shape.width), stride)
        stem = Stem(self.channels, kernel, shape=shape, stride=stride, activation=self.activation)
        self.layers: list[nn.Module] = [stem]

    def scaled(self, channels: int) -> int:
        return max(self.least, round_channels(channels * self.config.width, self.multiple))

    def stage(
        self, block: Callable[..., nn.Module], expansion: float, channels: int, blocks: float, stride: int
    ) -> None:
        """Only its first block has the stride."""
        outputs = self.scaled(channels)
        for _ in range(max(1, round(blocks * self.config.depth))):
            hidden = round_channels(self.channels * expansion, self.multiple)
            layer = block(self.channels, hidden, outputs, size=self.size, stride=stride, activation=self.activation)
            self.layers.append(layer)
            self.channels = outputs
            self.size = strided(self.size, stride)
            stride = 1

    def finish(self, hidden: int) -> nn.Sequential:
        embedding = self.config.embedding
        ending = global_depthwise(self.channels, hidden, embedding, size=self.size, activation=self.activation)
        return nn.Sequential(*self.layers, ending)
