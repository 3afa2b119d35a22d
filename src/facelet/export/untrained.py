"""Files of a network that has not been trained, to learn its speed, memory and op support beforehand."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from facelet.data.synthetic import draw_face
from facelet.export.files import WEIGHT_LIMITS, write_file
from facelet.export.fold import fold
from facelet.export.pipeline import describe
from facelet.export.quantize import quantize
from facelet.models.backbones import BackboneConfig, build_backbone
from facelet.models.inference import as_tensor
from facelet.models.weights import Trained


def untrained(name: str, config: BackboneConfig, size: int) -> tuple[Trained, np.ndarray]:
    """Random weights, and the drawn faces that set their norms so that a signal reaches the output."""
    crops = np.stack([draw_face(person, 0) for person in range(32)])
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        backbone = build_backbone(config, size)
        for norm in backbone.modules():
            if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
                norm.momentum = 1.0
        backbone.train()(as_tensor(crops, size))
    return Trained(name, config, size, backbone.eval(), {"trained": False, "synthetic": True}), crops


def export_untrained(name: str, config: BackboneConfig, size: int, out: Path) -> list[Path]:
    model, crops = untrained(name, config, size)
    graph = fold(model.backbone, size)
    quantized, metadata = quantize(graph, crops, WEIGHT_LIMITS), describe(model, graph, {"synthetic": True})
    for kind, integers in quantized.formats.items():
        (out / f"{name}.float.{kind}").write_bytes(write_file(kind, graph, None, metadata))
        (out / f"{name}.int8.{kind}").write_bytes(write_file(kind, graph, integers, metadata))
    return sorted(out.glob(f"{name}.*"))
