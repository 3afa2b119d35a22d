"""Trace a backbone and fold BatchNorm, pixel scaling, padding and ReLU into its convolutions."""

import copy
import operator
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp
from torch.nn import functional as F

from facelet.export.graph import INPUT, Graph, Op
from facelet.runtime.errors import FaceletError, first_line, require

SUPPORTED = (
    "the modules Conv2d (dense or depthwise), Linear, BatchNorm and PReLU, and ReLU, ReLU6, sums, zero padding, "
    "global average pooling, flatten, dropout, and arithmetic with constants"
)
_AS_MODULES = {"batch_norm": "nn.BatchNorm2d", "conv2d": "nn.Conv2d", "linear": "nn.Linear", "prelu": "nn.PReLU"}
_RELUS = {nn.ReLU: "relu", nn.ReLU6: "relu6", F.relu: "relu", torch.relu: "relu", "relu": "relu", F.relu6: "relu6"}
_ARITHMETIC = {
    name: function
    for function in (operator.add, operator.sub, operator.mul, operator.truediv)
    for name in (function, function.__name__.replace("true", ""), getattr(torch, function.__name__.replace("true", "")))
}
_NO_OPS = (nn.Identity, nn.Dropout, nn.Dropout2d, F.dropout, "contiguous")
_RESHAPES = (nn.Flatten, torch.flatten, "flatten", "view", "reshape", "squeeze")
_MEANS = (nn.AdaptiveAvgPool2d, F.adaptive_avg_pool2d, torch.mean, "mean")


@dataclass(frozen=True)
class _Value:
    """A tensor of the graph, with zero padding that the next convolution will take over."""

    name: str
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)


def fold(backbone: nn.Module, size: int) -> Graph:
    """The graph of a module that maps raw NCHW pixels to embeddings."""
    try:
        traced = fx.symbolic_trace(copy.deepcopy(backbone).float().eval())
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        raise FaceletError(f"the backbone cannot be traced with torch.fx: {first_line(error)}") from None
    traced.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output") or _in_place(traced, node))
    with torch.no_grad():
        ShapeProp(traced).propagate(torch.zeros(2, 3, size, size))
        graph = _Reader(traced, size).read()
        _merge(graph)
    require(graph.ops and graph.ops[-1].shape[1:] == (1, 1), "the backbone must end in one vector for each image")
    for op in graph.convs:
        # Subnormal weights add nothing, and slow some CPUs a hundredfold.
        op.weight, op.bias = (t.float().where(t.abs() >= 1e-30, 0) for t in (op.weight, op.bias))
    return graph


def _in_place(traced: fx.GraphModule, node: fx.Node) -> bool:
    if node.op == "call_module":
        return bool(getattr(traced.get_submodule(str(node.target)), "inplace", False))
    return bool(node.kwargs.get("inplace")) or str(getattr(node.target, "__name__", node.target)).endswith("_")


class _Reader:
    """Turns each traced node into an op of its own. Scalings and lone ReLUs become 1x1 depthwise convolutions."""

    def __init__(self, traced: fx.GraphModule, size: int) -> None:
        self.traced = traced
        self.graph = Graph(size, [])
        self.values: dict[fx.Node, Any] = {}

    def read(self) -> Graph:
        for node in self.traced.graph.nodes:
            if node.op == "placeholder":
                self.values[node] = _Value(INPUT)
            elif node.op == "get_attr":
                self.values[node] = operator.attrgetter(node.target)(self.traced)
            elif node.op != "output" and "tensor_meta" in node.meta:  # other nodes only compute shapes
                self.values[node] = self._convert(node)
                if _in_place(self.traced, node):
                    self.values[node.all_input_nodes[0]] = self.values[node]
        return self.graph

    def _convert(self, node: fx.Node) -> _Value:
        module: Any = self.traced.get_submodule(str(node.target)) if node.op == "call_module" else None
        kind: Any = node.target if module is None else type(module)
        args = cast(list[Any], list(fx.node.map_arg(node.args, self.values.get)))
        tensors = [arg for arg in args if isinstance(arg, _Value)]
        name = str(node.target) if module else node.name
        label = f"{getattr(kind, '__name__', kind)} at {name}"
        advice = _AS_MODULES.get(getattr(kind, "__name__", ""))
        reason = f" as a function: call an {advice}" if advice else f". Supported: {SUPPORTED}"
        unsupported = FaceletError(f"{label} cannot be exported{reason}")
        if not tensors:
            raise unsupported
        x, shape = tensors[0], cast(tuple[int, int, int], (*node.meta["tensor_meta"].shape[1:], 1, 1)[:3])
        channels, height, width = self.graph.shape(x.name)
        if any(op.name == name for op in self.graph.ops) or name == INPUT:
            name = f"{name}_{len(self.graph.ops)}"

        def emit(op_kind: Any, **fields: Any) -> _Value:
            self.graph.ops.append(Op(op_kind, name, [tensor.name for tensor in tensors], shape, **fields))
            return _Value(name)

        def conv(weight: Tensor, bias: Tensor | None, pads: Any = x.pads, **fields: Any) -> _Value:
            bias = torch.zeros(len(weight)) if bias is None else bias
            return emit("conv", weight=weight.detach().double(), bias=bias.detach().double(), pads=pads, **fields)

        def scaling(scale: Any, shift: Any, **fields: Any) -> _Value:
            parts = [torch.as_tensor(part, dtype=torch.float64) for part in (scale, shift)]
            if shape[0] != channels or any(part.numel() != 1 and part.shape[-3:] != (channels, 1, 1) for part in parts):
                raise unsupported
            scale, shift = (part.flatten().expand(channels) for part in parts)
            return conv(scale.reshape(-1, 1, 1, 1), shift, groups=channels, **fields)

        if kind in _NO_OPS or (kind in _RESHAPES and shape[1:] == (1, 1) and not any(x.pads)):
            return x
        if kind in (F.pad, nn.ZeroPad2d) and node.kwargs.get("mode", "constant") == "constant":
            amounts: Any = module.padding if module else node.kwargs.get("pad") or args[1]
            if len(amounts) == 4 and min(amounts) >= 0 and not node.kwargs.get("value") and len(args) < 3:
                left, right, top, bottom = amounts
                return replace(x, pads=_add(x.pads, (top, left, bottom, right)))
        if kind is nn.Conv2d and module.dilation == (1, 1) and module.padding_mode == "zeros":
            if module.groups == 1 or module.groups == channels == shape[0]:
                left, right, top, bottom = module._reversed_padding_repeated_twice
                pads = _add(x.pads, (top, left, bottom, right))
                return conv(module.weight, module.bias, pads, stride=module.stride, groups=module.groups)
        if kind is nn.Linear and shape[1:] == (1, 1):
            return conv(module.weight.reshape(-1, channels, height, width), module.bias)
        if kind in (nn.BatchNorm1d, nn.BatchNorm2d) and module.track_running_stats:
            scale = (module.weight if module.affine else 1) / (module.running_var.double() + module.eps).sqrt()
            shift = (module.bias if module.affine else 0) - module.running_mean * scale
            return scaling(scale[:, None, None], shift[:, None, None])
        if kind in _RELUS:
            return scaling(1, 0, activation=_RELUS[kind])
        if kind in _ARITHMETIC and len(tensors) == 1 and not node.kwargs:
            function = _ARITHMETIC[kind]
            if function is not operator.truediv or args[0] is x:
                at_0, at_1 = (function(*(value if arg is x else arg for arg in args)) for value in (0.0, 1.0))
                return scaling(at_1 - at_0, at_0)
        if any(any(tensor.pads) for tensor in tensors) or shape[0] != channels:
            raise unsupported
        if _ARITHMETIC.get(kind) is operator.add and not node.kwargs:
            if all(self.graph.shape(tensor.name) == shape for tensor in tensors):
                return emit("add")
        if kind is nn.PReLU:
            return emit("prelu", weight=module.weight.detach().expand(channels).clone())
        if kind in _MEANS and shape[1:] == (1, 1):
            return conv(torch.full((channels, 1, height, width), 1 / (height * width)), None, groups=channels)
        raise unsupported


def _add(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, int, int, int]:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def _is_scaling(op: Op) -> bool:
    return op.kind == "conv" and op.weight.shape[1:] == (1, 1, 1) and op.groups == op.shape[0] and op.stride == (1, 1)


def _merge(graph: Graph) -> None:
    """Join each op with its only reader wherever one op can do the work of both."""
    for first in list(graph.ops):
        while any(first is op for op in graph.ops) and len(readers := graph.readers(first.name)) == 1:
            second = readers[0]
            if first.activation or second.kind != "conv" or any(second.pads):
                break
            if _is_scaling(second) and first.kind == "conv":
                first.weight = first.weight * second.weight
                first.bias = first.bias * second.weight.flatten() + second.bias
            elif _is_scaling(first):
                per_group = (second.groups, -1, *second.weight.shape[1:])
                scale, shift = (t.reshape(second.groups, 1, -1, 1, 1) for t in (first.weight, first.bias))
                weight = second.weight.reshape(per_group)
                second.bias = second.bias + (weight * shift).sum((2, 3, 4)).flatten()
                second.weight = (weight * scale).flatten(0, 1)
                second.inputs, second.pads = first.inputs, first.pads
                graph.ops = [op for op in graph.ops if op is not first]
                break
            elif not (first.kind == "add" and _is_scaling(second) and _is_identity(second)):
                break
            first.activation = second.activation
            graph.ops = [op for op in graph.ops if op is not second]
            for reader in graph.readers(second.name):
                reader.inputs = [first.name if name == second.name else name for name in reader.inputs]


def _is_identity(op: Op) -> bool:
    return bool((op.weight == 1).all() and (op.bias == 0).all())
