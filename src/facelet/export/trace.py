"""Read a network into a graph, by running it once and watching which ATen functions it calls.

At that level a module and its functional form are the same, and whatever does not depend on the picture is a constant.
"""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from facelet.export.builder import Builder, shape_of
from facelet.export.graph import Graph
from facelet.export.ops import MATCHERS, Unsupported
from facelet.export.view import IMAGES, View
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.metadata import INPUT
from facelet.runtime.shapes import InputShape, Size

_SAME_ORDER = {"_to_copy", "_unsafe_view", "alias", "clone", "detach", "squeeze", "unsqueeze", "view"}
_REORDERING = {"channel_shuffle", "expand", "flip", "index", "index_select", "permute", "repeat", "select", "slice"}
_REORDERING |= {"split", "split_with_sizes", "t", "transpose", "unbind"}
_TAKING_PADS = ("constant_pad_nd", "convolution")
_SHAPE_ONLY = ("empty_like", "full_like", "new_empty", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like")


class UnsupportedOps(FaceletError):
    """The network has ops that cannot be int8. It can still be a float ONNX file."""


@dataclass
class _Failure:
    what: str
    inputs: list[str]


class _Tracer(TorchDispatchMode):
    def __init__(self, pixels: Tensor) -> None:
        super().__init__()
        self.builder = Builder(shape_of(pixels))
        self.views: dict[Tensor, View] = {pixels: self.builder.view_of(INPUT)}
        self.failures: dict[str, _Failure] = {}
        """By the name of the tensor that stands for the result, so that the trace goes on and finds the others."""
        self.modules = [""]

    def enter(self, name: str, *_: Any) -> None:
        self.modules.append(name)

    def leave(self, *_: Any) -> None:
        self.modules.pop()

    def __torch_dispatch__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name = function.__name__.partition(".")[0].removesuffix("_")  # in place or not
        traced = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor) and each in self.views]
        if not traced or name in _SHAPE_ONLY:
            return result
        if name == "_local_scalar_dense":
            raise UnsupportedOps(f"the network branches on the picture's values, at {self.modules[-1] or 'its top'}")
        outputs = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        self.builder.place = self.modules[-1] or name
        self.builder.result = outputs[0] if outputs else torch.empty(0)
        try:
            views = self._read(name, function, args, kwargs, traced)
        except Unsupported as form:
            inputs = [self.views[each].name for each in traced]
            views = [self._stand_in(each, _Failure(f"{name.strip('_')} {form}".strip(), inputs)) for each in outputs]
        for output, view in zip(outputs, views, strict=False):
            self.views.pop(output, None)  # so that the latest comes last
            self.views[output] = view if any(view.pads) else replace(view, index=view.index.reshape(output.shape))
        return result

    def _read(self, name: str, function: Any, args: Any, kwargs: Any, traced: list[Tensor]) -> list[View]:
        for tensor in traced:
            if any(self.views[tensor].pads) and name not in _TAKING_PADS:
                self.views[tensor] = self.builder.padded(self.views[tensor])
        first = self.views[traced[0]]
        result = self.builder.result
        only_first = len(traced) == 1 and traced[0] is args[0] and result.is_floating_point()
        restrided = name == "as_strided" and result.shape[2:] == (1, 1) and result.shape == first.index.shape
        if only_first and first.name in self.failures and name in _SAME_ORDER | _REORDERING and "split" not in name:
            return [self._stand_in(result, _Failure("", [first.name]))]  # its layout is not known, so any will do
        if only_first and (name in _SAME_ORDER or restrided):
            return [first]
        if only_first and name in _REORDERING:
            return [View(first.name, index) for index in tree_leaves(function(first.index, *args[1:], **kwargs))]
        if name not in MATCHERS:
            raise Unsupported
        args, kwargs = tree_map(lambda x: self.views.get(x, x) if isinstance(x, Tensor) else x, (args, kwargs))
        try:
            return [MATCHERS[name](self.builder, *args, **kwargs)]
        except TypeError:
            raise Unsupported("with these arguments") from None

    def _stand_in(self, output: Tensor, failure: _Failure) -> View:
        shape = shape_of(output) if output.ndim == 4 else (-(-output.numel() // IMAGES), 1, 1)
        name = self.builder.declare(self.builder.new_name(), shape)
        self.failures[name] = failure
        return View(name, torch.arange(output.numel(), dtype=torch.int32))

    def needed(self, output: str) -> list[str]:
        """The tensors that lead to `output`, in running order."""
        wanted, waiting = {INPUT}, [output]
        while waiting:
            if (name := waiting.pop()) not in wanted:
                wanted.add(name)
                waiting += (self.failures.get(name) or self.builder.ops[name]).inputs
        return sorted(wanted - {INPUT}, key=self.builder.position)

    def embedding(self, output: Tensor) -> View:
        """The output or, if an L2 norm made it, the tensor before. The runtime normalises, in float."""
        require(output in self.views, "the network's output does not depend on the picture")
        parallel = [
            view
            for tensor, view in self.views.items()
            if tensor.numel() == output.numel() and _parallel(tensor.reshape(IMAGES, -1), output.flatten(1))
        ]
        supported = [view for view in parallel if self.failures.keys().isdisjoint(self.needed(view.name))]
        return (supported or [self.views[output]])[-1]


def _parallel(a: Tensor, b: Tensor) -> bool:
    return bool(F.cosine_similarity(a.double(), b.double(), eps=1e-30).min() > 1 - 1e-9)


def _for_inference(backbone: nn.Module) -> nn.Module:
    """A copy, in which timm's training-time branches are folded."""
    network = copy.deepcopy(backbone).to("cpu", torch.float32, memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    for module in network.modules():
        if type(module).__module__.startswith("timm."):
            from timm.utils import reparameterize_model

            reparameterize_model(module, inplace=True)
    return network


def _listed(failures: dict[str, _Failure]) -> str:
    counts = Counter(failure.what for failure in failures.values() if failure.what)
    first = {failure.what: name for name, failure in reversed(failures.items())}
    return "; ".join(
        f"{what} at {first[what]}" + (f" and {count - 1} more" if count > 1 else "") for what, count in counts.items()
    )


@torch.no_grad()
def trace(backbone: nn.Module, size: Size) -> Graph:
    """An op for each call, in float64. `backbone` maps raw NCHW pixels to (N, D)."""
    shape = InputShape.of(size)
    network = _for_inference(backbone)
    dimensions = (IMAGES, shape.channels, shape.height, shape.width)
    pixels = 255 * torch.rand(dimensions, generator=torch.Generator().manual_seed(0))
    given = pixels.clone()  # the network may change it in place
    tracer = _Tracer(given)
    for name, module in network.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(partial(tracer.enter, name))
            module.register_forward_hook(tracer.leave)
    try:
        with tracer:
            output = network(given)
    except (RuntimeError, TypeError) as error:
        raise FaceletError(f"the backbone does not run on size={shape.size}: {first_line(error)}") from None
    vectors = isinstance(output, Tensor) and output.ndim >= 2 and output.shape[1] * IMAGES == output.numel()
    require(vectors, "the backbone must end in one vector for each image")
    require(output.isfinite().all(), "the weights are not finite, or overflow")
    embedding = tracer.embedding(output)
    if failures := {name: tracer.failures[name] for name in tracer.needed(embedding.name) if name in tracer.failures}:
        raise UnsupportedOps(f"these ops cannot be int8: {_listed(failures)}")
    try:
        last = tracer.builder.planar(View(embedding.name, embedding.index.reshape(IMAGES, -1)))
    except Unsupported:
        raise UnsupportedOps("the embedding is a flattened map: end the network with a linear layer") from None
    return Graph(shape, [tracer.builder.ops[name] for name in tracer.needed(last)])
