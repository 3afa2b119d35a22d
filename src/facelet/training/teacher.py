"""Teachers for distillation, and the map from their embeddings to a student's."""

import hashlib
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facelet.data.faces import Faces
from facelet.data.parallel import tracked
from facelet.models.backbones import code_hash
from facelet.models.importers import onnx_source
from facelet.models.inference import as_tensor, autocast
from facelet.models.stated import open_file
from facelet.models.third_party import load_timm
from facelet.models.weights import find_weights, load_trained
from facelet.runtime.assets import EDGEFACE_XS
from facelet.runtime.embedder import Embedder, Preprocessing
from facelet.runtime.errors import require
from facelet.runtime.files import models_folder, sha256
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.lookup import SUFFIXES, locate
from facelet.runtime.shapes import InputShape, Size

MODES = ("auto", "online", "cached")


@dataclass
class TeacherConfig:
    path: str | None = None
    """An ONNX file, a facelet run, checkpoint or zoo folder, or weights for `timm`. Also sought in FACELET_MODELS."""
    timm: str | None = None
    """The timm architecture that the weights belong to."""
    backbone: str | None = None
    """module:callable, for a teacher with a backbone of your own. Naming it allows the import."""
    mean: list[float] = field(default_factory=lambda: [127.5])
    std: list[float] = field(default_factory=lambda: [127.5])
    bgr: bool = False
    """`(pixel - mean) / std` and the channel order, for a teacher that is not facelet's."""
    size: str | None = None
    """Of such a teacher's input, if the file leaves it open."""
    output: str | None = None
    """The name of its embedding, if several outputs could be it."""
    mode: str = "auto"
    """`online`: on every augmented batch. `cached`: once on each image and its mirror. `auto`: online on a GPU."""
    views: int | None = None
    """In how many steps each face of an online teacher's is used, degraded anew. By default 4 on a CPU, 1 on a GPU."""
    weight: float = 30.0
    """Of the distillation loss, beside a head's."""
    contrast: float = 0.0
    """The weight, within that, of a margin loss against the teacher's mean embedding of each person."""

    def __post_init__(self) -> None:
        require(self.mode in MODES, f"teacher.mode={self.mode} is not one of {', '.join(MODES)}")
        require(self.views is None or 1 <= self.views <= 16, f"teacher.views must be from 1 to 16, not {self.views}")
        require(self.weight > 0, f"teacher.weight must be positive, not {self.weight}")
        require(self.contrast >= 0, f"teacher.contrast must not be negative, not {self.contrast}")
        require(self.path or not self.contrast, "teacher.contrast needs a teacher, such as teacher=edgeface_xs")
        require({len(self.mean), len(self.std)} <= {1, 3}, "teacher.mean and teacher.std need one or three values")
        require(all(self.std), "teacher.std must not be zero")


def _area_weights(before: int, after: int, device: torch.device) -> Tensor:
    """(after, before): the share of each new pixel that each old one covers."""
    edges = torch.arange(after + 1, device=device)[:, None] * (before / after)
    starts = torch.arange(before, device=device)
    return (edges[1:].minimum(starts + 1) - edges[:-1].maximum(starts)).clamp_min(0) * (after / before)


def at_size(pixels: Tensor, size: Size) -> Tensor:
    """pixels: (N, 3, S, S), 0 to 255. Gives them channels-last, as the runtime's `fit` would."""
    shape = InputShape.of(size)
    side = pixels.shape[-1]
    if side < shape.side:
        pixels = F.interpolate(pixels, shape.side, mode="bilinear")
    elif side % shape.side:
        weights = _area_weights(side, shape.side, pixels.device)
        pixels = (weights @ pixels @ weights.T + 0.5).floor()
    elif side > shape.side:
        pixels = (F.adaptive_avg_pool2d(pixels, shape.side) + 0.5).floor()
    rows, columns = shape.window
    pixels = pixels[:, :, rows, columns]
    if shape.channels == 1:
        red, green, blue = pixels.split(1, 1)
        pixels = (0.299 * red + 0.587 * green + 0.114 * blue + 0.5).floor()
    return pixels.contiguous(memory_format=torch.channels_last)


class _Engine(nn.Module):
    """An exported file in its engine, on the CPU wherever the training is."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, pixels: Tensor) -> Tensor:
        crops = pixels.permute(0, 2, 3, 1).round().clamp(0, 255).byte().contiguous().cpu().numpy()
        return torch.from_numpy(self.embedder.raw(crops)).to(pixels.device)


def _find(config: TeacherConfig) -> Path:
    path = Path(str(config.path)).expanduser()
    if path.exists() or not path.suffix:
        return locate(path)
    if (models_folder() / path).exists():
        return models_folder() / path
    require(config.path == EDGEFACE_XS.file, f"teacher.path={config.path} is neither here nor in {models_folder()}")
    return EDGEFACE_XS.path()


class Teacher(nn.Module):
    """Raw NCHW pixels at any size in, unit embeddings out."""

    def __init__(self, config: TeacherConfig, precision: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.precision = precision
        path = _find(config)
        preprocessing = Preprocessing(tuple(config.mean), tuple(config.std), config.bgr, config.size, config.output)
        self.network: nn.Module
        if config.timm and path.suffix.lower() not in SUFFIXES:
            self.network = load_timm(config.timm, path, preprocessing)
            self.shape = InputShape.of(config.size or CROP)
        elif file := onnx_source(path):
            embedder = open_file(file, preprocessing, torch.get_num_threads())
            self.network = _Engine(embedder)
            self.shape = embedder.shape
        else:
            path = find_weights(path)
            trained = load_trained(path, custom=config.backbone, key="teacher.backbone")
            self.network = trained.backbone
            self.shape = trained.shape
        self.name = path.parent.name if path.stem in ("weights", "last") else path.stem
        self.in_torch = not isinstance(self.network, _Engine)
        content = self.network.embedder.sha256 if isinstance(self.network, _Engine) else sha256(path)
        code = code_hash(config.backbone) if config.backbone else ""
        self.fingerprint = hashlib.sha256(
            f"{content}{preprocessing}{code}{config.size or ''}{config.output or ''}".encode()
        ).hexdigest()
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        # With no gradients there is nothing to underflow, so a GPU uses fp16, which is the finer of the two.
        half_on_gpu = pixels.is_cuda and self.precision != torch.float32
        pixels = at_size(pixels, self.shape)
        with autocast(pixels.device, torch.float16 if half_on_gpu else self.precision):
            raw = self.network(pixels)
        return F.normalize(raw.float().nan_to_num(0, 0, 0))

    def embed(self, crops: Pixels, device: torch.device) -> Tensor:
        return torch.cat([self(part) for part in as_tensor(crops, CROP, device).split(_step(device))]).cpu()

    def cache(self, faces: Faces, device: torch.device) -> Path:
        """A file of float16 embeddings, with a row of two for each crop: as it is, and mirrored."""
        step = _step(device)

        def rows(crops: Pixels) -> np.ndarray:
            pixels = as_tensor(crops, CROP, device)
            return torch.stack([self(pixels), self(pixels.flip(3))], 1).half().cpu().numpy()

        chunks = tracked(faces.chunks(step), math.ceil(len(faces) / step), "Caching the teacher")
        return faces.derived(f"teacher-{self.fingerprint[:16]}", lambda: map(rows, chunks))


def _step(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 1024


class Projection(nn.Module):
    """Centres the teacher's embeddings and keeps their main directions. A learned map would bend their angles."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, teacher: Tensor, embedding: int, student: Tensor | None = None) -> None:
        """teacher: (N, T), a sample of its embeddings. student: (N, D), of the same crops, sets the rotation."""
        super().__init__()
        mean = teacher.mean(0)
        centred = (teacher - mean).double()
        main = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -embedding:]
        if student is None:
            # Any rotation will do, and a random one spreads the variance evenly, which suits an int8 output.
            wanted = torch.randn(main.shape[1], embedding, dtype=torch.float64)
        else:
            wanted = (centred @ main).T @ F.normalize(student).double()
        left, _, right = torch.linalg.svd(wanted, full_matrices=False)
        self.register_buffer("mean", mean)
        self.register_buffer("matrix", (main @ left @ right).float())

    def forward(self, teacher: Tensor) -> Tensor:
        return F.normalize((teacher.float() - self.mean) @ self.matrix)
