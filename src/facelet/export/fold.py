"""Fold a traced graph's BatchNorm, scalings, padding and ReLU into its convolutions."""

from dataclasses import replace
from typing import TypeGuard

from facelet.export.graph import Graph
from facelet.export.ops import Conv, Op


def fold(traced: Graph) -> Graph:
    """For the float files."""
    return in_float32(merge(_without_gains(merge(traced))))


def fold_for_int8(traced: Graph) -> Graph:
    """The same function, without the ops that int8 engines run slowly."""
    rewritten = [part for op in traced.ops for part in op.for_int8(traced.shape(op.inputs[0]))]
    return fold(Graph(traced.input, rewritten))


def in_float32(graph: Graph) -> Graph:
    """Subnormal weights add nothing, and slow some CPUs a hundredfold."""

    def converted(op: Conv) -> Conv:
        weight, bias = (each.float().where(each.abs() >= 1e-30, 0).contiguous() for each in (op.weight, op.bias))
        return replace(op, weight=weight, bias=bias)

    return Graph(graph.input, [converted(op) if isinstance(op, Conv) else op for op in graph.ops])


def _is_scaling(op: Op) -> TypeGuard[Conv]:
    return isinstance(op, Conv) and op.is_scaling


def _joined(first: Op, second: Op) -> Op | None:
    """One op that does the work of `first` and of its only reader, if there is one. It has the name of the larger."""
    if first.activation or not isinstance(second, Conv) or any(second.pads):
        return None
    if second.is_scaling and isinstance(first, Conv):
        bias = first.bias * second.weight.flatten() + second.bias
        return replace(first, weight=first.weight * second.weight, bias=bias, activation=second.activation)
    if _is_scaling(first):
        return replace(second.of_scaled_input(first.weight.flatten(), first.bias), inputs=first.inputs, pads=first.pads)
    if second.is_scaling and first.fuses_activation and (second.weight == 1).all() and not second.bias.any():
        return replace(first, activation=second.activation)
    return None


def merge(graph: Graph) -> Graph:
    """Join each op with its only reader, wherever one op can do the work of both."""
    ops = {op.name: op for op in graph.ops}
    for name in list(ops):
        while name in ops:
            readers = [op for op in ops.values() if name in op.inputs]
            joined = _joined(ops[name], readers[0]) if len(readers) == 1 else None
            if joined is None:
                break
            gone = readers[0].name if joined.name == name else name
            ops[joined.name] = joined
            del ops[gone]
            for reader in [op for op in ops.values() if gone in op.inputs]:
                ops[reader.name] = replace(reader, inputs=[name if each == gone else each for each in reader.inputs])
    return Graph(graph.input, list(ops.values()))


def _without_gains(graph: Graph) -> Graph:
    """A scaling with no shift keeps zeros, so it folds into any number of convolutions, padded or not."""
    ops = {op.name: op for op in graph.ops}
    for name in list(ops):
        gain = ops[name]
        if not _is_scaling(gain) or gain.activation or gain.bias.any() or any(gain.pads):
            continue
        readers = [op for op in ops.values() if name in op.inputs]
        convs = [op for op in readers if isinstance(op, Conv)]
        if convs and len(convs) == len(readers):
            del ops[name]
            ops |= {op.name: replace(op.of_scaled_input(gain.weight.flatten()), inputs=gain.inputs) for op in convs}
    return Graph(graph.input, list(ops.values()))
