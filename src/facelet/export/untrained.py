"""Files of a network that has not been trained, to learn its speed, memory and op support beforehand."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from facelet.data.synthetic import draw_face
from facelet.export.files import WEIGHT_LIMITS, write_file
from facelet.export.fold import fold, fold_for_int8
from facelet.export.pipeline import describe
from facelet.export.quantize import quantize
from facelet.export.trace import trace
from facelet.models.backbones import BackboneConfig, build_backbone
from facelet.models.inference import as_tensor
from facelet.models.weights import Trained
from facelet.runtime.shapes import InputShape, Size


def untrained(name: str, config: BackboneConfig, size: Size) -> tuple[Trained, np.ndarray]:
    """Random weights, and the drawn faces that set their norms so that a signal reaches the output."""
    crops = np.stack([draw_face(person, 0) for person in range(32)])
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        backbone = build_backbone(config, size)
        for norm in backbone.modules():
            if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
                norm.momentum = 1.0
        backbone.train()(as_tensor(crops, size))
    return Trained(name, config, InputShape.of(size), backbone.eval(), {"trained": False, "synthetic": True}), crops


def export_untrained(name: str, config: BackboneConfig, size: Size, out: Path) -> list[Path]:
    trained, crops = untrained(name, config, size)
    traced = trace(trained.backbone, size)
    graph = fold(traced)
    quantized = quantize(fold_for_int8(traced), crops, WEIGHT_LIMITS)
    metadata = describe(trained, graph.macs, {"synthetic": True})
    for kind, model in quantized.formats.items():
        (out / f"{name}.float.{kind}").write_bytes(write_file(kind, graph, None, metadata))
        (out / f"{name}.int8.{kind}").write_bytes(write_file(kind, quantized.graph, model, metadata))
    return sorted(out.glob(f"{name}.*"))
