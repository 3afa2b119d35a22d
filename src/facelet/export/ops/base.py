"""What every op provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from torch import Tensor
from torch.nn import functional as F

from facelet.export.quantized import QuantizedModel, QuantParams

if TYPE_CHECKING:
    from facelet.export.equalize import Bases
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter

Shape = tuple[int, int, int]
"""Channels, height and width."""
Pads = tuple[int, int, int, int]
"""Top, left, bottom and right."""

NO_PADS = (0, 0, 0, 0)
MAX_GAIN = 200  # from an input's steps to the output's. XNNPACK takes under 256
CEILINGS = {"relu": float("inf"), "relu6": 6.0}

MATCHERS: dict[str, Callable[..., Any]] = {}
"""By the name of an ATen function: what adds its ops to the graph. It is given the `Builder`, then the call's own
arguments, with a `View` for each tensor that depends on the picture. It returns the `View` of the result."""


def matches[Matcher: Callable[..., Any]](*names: str) -> Callable[[Matcher], Matcher]:
    def register(matcher: Matcher) -> Matcher:
        MATCHERS.update(dict.fromkeys(names, matcher))
        return matcher

    return register


class Unsupported(Exception):
    """A matcher cannot take this form of its call. The text says which form, such as "with reflection"."""


def supported_if(condition: object, form: str) -> None:
    if not condition:
        raise Unsupported(form)


class Tie(NamedTuple):
    """Scaling these channels of an input scales those of the output alike."""

    input: str
    channels: int
    input_start: int = 0
    output_start: int = 0


@dataclass(kw_only=True, eq=False)
class Op(ABC):
    """Named like the tensor that it makes."""

    name: str
    inputs: list[str]
    shape: Shape
    """Of the output."""
    activation: str | None = None
    """A key of `CEILINGS`, for an op that `fuses_activation`."""

    fuses_activation: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    """Before its activation. Only such an op can pass on a shift of its input."""
    copies_values: ClassVar[bool] = False
    """Then int8 engines want one scale and zero point for its inputs and its output."""
    steers_gains: ClassVar[bool] = True
    """Whether its output's ranges count when the channels that it is tied to are equalized."""
    fixed_params: ClassVar[QuantParams | None] = None
    """Of its output, where engines prescribe them."""

    @abstractmethod
    def compute(self, *inputs: Tensor) -> Tensor:
        """Before the activation. inputs: (N, C, H, W) each."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        y = self.compute(*inputs)
        if self.activation is None:
            return y
        return F.relu6(y) if self.activation == "relu6" else F.relu_(y)

    @property
    def macs(self) -> int:
        return 0

    def for_int8(self, source: Shape) -> list[Op]:
        """The same function, in ops that int8 engines run fast. The last has this op's name.

        `source` is the shape of its first input.
        """
        return [self]

    @abstractmethod
    def ties(self) -> list[Tie]:
        """Through which a scaling of the inputs' channels reaches the output."""

    def pins(self) -> list[str]:
        """The tensors whose channels must not be scaled, because this op is not homogeneous in them."""
        return [self.name] if self.activation == "relu6" else []

    @property
    def takes_any_basis(self) -> bool:
        """Whether its tensors' channels can be mixed by a matrix, and not only scaled."""
        return False

    def rebased(self, bases: Bases) -> Self:
        """For tensors in these bases. An op without weights stays as it is, because its `ties` hold."""
        return self

    def least_scales(self, scales: dict[str, float]) -> dict[str, float]:
        """Engines bound the ratios between an op's int8 scales, and a dead tensor's scale is all but zero."""
        return {self.name: max(scales[name] for name in self.inputs) / MAX_GAIN}

    def dequantized(self, model: QuantizedModel) -> Self:
        """With the float weights that its integer ones stand for."""
        return self

    @abstractmethod
    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        """Gives the name of the result before the activation, which the writer adds."""

    @abstractmethod
    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None: ...
