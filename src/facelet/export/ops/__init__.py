"""The ops of an exported graph. Each file has one op's class, and the PyTorch calls that are read as it."""

from facelet.export.ops.add import Add
from facelet.export.ops.base import MATCHERS, Op, Unsupported
from facelet.export.ops.concat import Concat
from facelet.export.ops.conv import Conv
from facelet.export.ops.max_pool import MaxPool
from facelet.export.ops.mean import Mean
from facelet.export.ops.mul import Mul
from facelet.export.ops.prelu import PRelu
from facelet.export.ops.sigmoid import Sigmoid
from facelet.export.ops.slice import Slice

from facelet.export.ops import activations, affine  # isort: skip  # these are read as the ops above

__all__ = [
    "MATCHERS",
    "Add",
    "Concat",
    "Conv",
    "MaxPool",
    "Mean",
    "Mul",
    "Op",
    "PRelu",
    "Sigmoid",
    "Slice",
    "Unsupported",
    "activations",
    "affine",
]
