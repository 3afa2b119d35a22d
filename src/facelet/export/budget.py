"""The largest network of a family that fits a device, found before any training."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from facelet.device.footprint import footprint
from facelet.device.limits import Limits
from facelet.device.reports import TargetReport
from facelet.export.fold import fold_for_int8
from facelet.export.graph import Graph
from facelet.export.quantized import QuantizedConv, QuantizedModel, QuantParams
from facelet.export.tflite_writer import write_tflite
from facelet.export.trace import trace
from facelet.export.untrained import export_untrained
from facelet.models.backbones import BackboneConfig, build_backbone
from facelet.runtime.errors import FaceletError
from facelet.runtime.metadata import INPUT
from facelet.runtime.shapes import InputShape

METADATA_BYTES = 40_000
"""What a trained file carries besides: its crowding, thresholds, self-test and record of training."""

_SIZES = ((112, 96, 56), (48, 32))  # the second lot loses detail, and serves only if none of the first fits
_WIDTH_STEP = 0.02
_WIDTH_STEPS = range(5, 201)
_NARROWEST_LAYERS = (None, 24, 16)


@dataclass(frozen=True)
class Candidate:
    backbone: BackboneConfig
    shape: InputShape
    capacity: int
    """Weights times multiplications."""
    excess: str | None


def _sketch(graph: Graph) -> bytes:
    """An int8 file of the right size and layout, without the time that quantizing takes. It computes nothing."""
    convs = {
        op.name: QuantizedConv(
            torch.randint(-127, 128, op.weight.shape, dtype=torch.int8),
            torch.rand(len(op.bias)),
            torch.randint(2**20, op.bias.shape, dtype=torch.int32),
        )
        for op in graph.convs
    }
    names = (INPUT, *(op.name for op in graph.ops))
    activations = {name: QuantParams(1 + place, place % 256 - 128) for place, name in enumerate(names)}
    return write_tflite(graph, QuantizedModel(activations, convs), "")


@dataclass
class Search:
    limits: Limits
    run: Callable[[Path], TargetReport] | None
    """Gives the target's report on a file, where it has to be asked: for time, or for an accelerator's memory."""
    own_memory: bool = False
    """Whether that report's flash and SRAM count, in place of the file's."""

    def judge(self, backbone: BackboneConfig, shape: InputShape) -> Candidate:
        with torch.random.fork_rng([]):
            graph = fold_for_int8(trace(build_backbone(backbone, shape), shape))
            content = _sketch(graph)
        needs = footprint(content)
        flash = len(content) + METADATA_BYTES
        arena = needs.arena + needs.scratch[self.limits.kernels]
        excess = None if self.own_memory else self.limits.excess(flash, arena)
        if self.run and not excess:
            with tempfile.TemporaryDirectory() as scratch:
                export_untrained("candidate", backbone, shape, Path(scratch))
                report = self.run(Path(scratch, "candidate.int8.tflite"))
            if self.own_memory:  # Vela compresses weights, and trained ones may pack less well than these
                flash = max(flash, report.memory["flash_bytes"] + METADATA_BYTES)
                arena = report.memory["sram_bytes"]
            excess = self.limits.excess(flash, arena, report.milliseconds)
        weights = sum(op.weight.numel() for op in graph.convs)
        return Candidate(backbone, shape, weights * graph.macs, excess)

    def widest(self, backbone: BackboneConfig, shape: InputShape) -> tuple[Candidate, Candidate]:
        """And the next wider one. If even the narrowest does not fit, both are that."""

        @functools.cache
        def at(steps: int) -> Candidate:
            return self.judge(replace(backbone, width=round(steps * _WIDTH_STEP, 2)), shape)

        fitting = _WIDTH_STEPS.start
        too_wide = _WIDTH_STEPS.stop
        while not at(fitting).excess and too_wide - fitting > 1:
            tried = min(3 * fitting, (fitting + too_wide) // 2)  # wide networks are slow to build, so it climbs
            if at(tried).excess:
                too_wide = tried
            else:
                fitting = tried
        return at(fitting), at(fitting if at(fitting).excess else too_wide)

    def _best_at(self, backbone: BackboneConfig, shape: InputShape, *, any_width: bool) -> Iterator[Candidate]:
        """FaceletNet's narrowest layers decide its arena, so narrower ones are tried for as long as that binds."""
        can_narrow = backbone.name == "faceletnet" and backbone.min_channels is None
        choices = _NARROWEST_LAYERS if can_narrow else (backbone.min_channels,)
        for least in choices:
            config = replace(backbone, min_channels=least)
            best, blocker = self.widest(config, shape) if any_width else (self.judge(config, shape),) * 2
            yield best
            if "max_arena" not in (blocker.excess or ""):
                return

    def largest(self, backbone: BackboneConfig, shape: InputShape, *, any_width: bool, any_size: bool) -> Candidate:
        """Of each size's widest network, the one with most capacity. Equals go to the larger size."""
        lots = [[InputShape.of(size, shape.channels) for size in sizes] for sizes in _SIZES] if any_size else [[shape]]
        for shapes in lots:
            found = [best for each in shapes for best in self._best_at(backbone, each, any_width=any_width)]
            if fitting := [candidate for candidate in found if not candidate.excess]:
                return max(fitting, key=lambda candidate: candidate.capacity)
        smallest = min(found, key=lambda candidate: candidate.capacity)
        described = f"width {smallest.backbone.width:g} and size {smallest.shape.size}"
        raise FaceletError(f"no {backbone.label} fits: at {described} it still takes {smallest.excess}")
