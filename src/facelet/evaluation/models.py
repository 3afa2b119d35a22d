"""Whatever can be scored: our files, a checkpoint, a third party's file or a preset."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from facelet.runtime.assets import EDGEFACE_XS, EDGEFACE_XXS, Asset
from facelet.runtime.embedder import Embedder, Preprocessing
from facelet.runtime.engines import ENGINES, Floats, external_weights, open_engine
from facelet.runtime.errors import require
from facelet.runtime.files import bundled, sha256
from facelet.runtime.images import Pixels
from facelet.runtime.metadata import Metadata, self_test_input


@dataclass(frozen=True)
class Preset:
    asset: Asset
    preprocessing: Preprocessing
    timm: str | None = None
    """The architecture, where the makers release PyTorch weights."""

    def file(self) -> Path:
        path = self.asset.path()
        if self.timm and path.suffix != ".onnx":
            from facelet.models.third_party import timm_as_onnx

            return timm_as_onnx(self.timm, path)
        return path


_CENTRED = Preprocessing((127.5,), (127.5,))
_INSIGHTFACE = "https://github.com/deepinsight/insightface (the buffalo model packs)"
PRESETS = {
    "edgeface_xxs": Preset(EDGEFACE_XXS, _CENTRED, "edgenext_xx_small"),
    "edgeface_xs": Preset(EDGEFACE_XS, _CENTRED, "edgenext_x_small"),
    "mobilefacenet_foamliu": Preset(
        Asset(
            "mobilefacenet_foamliu.onnx",
            "https://github.com/foamliu/MobileFaceNet (weights/MobileFaceNet.onnx serves as it is)",
            others=("MobileFaceNet.onnx",),
        ),
        Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    ),
    "sface": Preset(
        Asset(
            "face_recognition_sface_2021dec.onnx",
            "https://huggingface.co/opencv/face_recognition_sface",
            "opencv/face_recognition_sface",
        ),
        Preprocessing(),
    ),
    "insightface_mbf": Preset(Asset("w600k_mbf.onnx", _INSIGHTFACE), _CENTRED),
    "insightface_r50": Preset(Asset("w600k_r50.onnx", _INSIGHTFACE), _CENTRED),
}


@dataclass(frozen=True)
class Model:
    facts: dict[str, Any]
    """What a result says of it."""
    engine: str
    raw: Callable[[Pixels], Floats]
    timed_call: Callable[[], object]
    metadata: Metadata | None = None

    @property
    def label(self) -> str:
        return label_of(self.facts)


def label_of(facts: dict[str, Any]) -> str:
    """Safe as a file name."""
    return re.sub(r"[^\w.-]", "_", ".".join(facts[key] for key in ("name", "precision", "format"))).lstrip(".")


def file_facts(embedder: Embedder) -> dict[str, Any]:
    path, own = embedder.path, embedder.metadata
    facts: dict[str, Any] = {"name": path.stem, "format": path.suffix[1:].lower(), "sha256": embedder.sha256}
    facts["bytes"] = sum(file.stat().st_size for file in (path, *external_weights(path)))
    facts |= {"size": embedder.size, "embedding": embedder.dimensions}
    if own is None:
        assert embedder.preprocessing
        return facts | {
            "precision": "int8" if embedder.engine.is_integer() else "float",
            "preprocessing": asdict(embedder.preprocessing),
        }
    facts |= {key: getattr(own, key) for key in ("name", "precision", "weights", "parameters", "macs", "synthetic")}
    return facts | {"training": own.source["training"], "calibration": own.source["calibration"]}


@dataclass
class StatedPreprocessing:
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    bgr: bool = False
    """A third party's file takes (pixel - mean) / std, with one or three values each, in RGB or BGR order."""

    def preprocessing(self) -> Preprocessing | None:
        stated = self.mean or self.std or self.bgr
        return Preprocessing(tuple(self.mean or [0.0]), tuple(self.std or [1.0]), self.bgr) if stated else None


def open_file(path: Path, preprocessing: Preprocessing | None, threads: int = 1) -> Embedder:
    """The preprocessing is for a third party's file. facelet's own need none."""
    stated = preprocessing and (None if open_engine(path).metadata else preprocessing)
    return Embedder(path, threads=threads, preprocessing=stated)


def is_preset(name: str) -> bool:
    return name in PRESETS and not Path(name).exists()


def _file(path: Path, preprocessing: Preprocessing | None, threads: int) -> Model:
    embedder = open_file(path, preprocessing, threads)
    return Model(file_facts(embedder), embedder.engine.name, embedder.raw, embedder.timed_call(), embedder.metadata)


def _preset(name: str, threads: int) -> Model:
    model = _file(PRESETS[name].file(), PRESETS[name].preprocessing, threads)
    return replace(model, facts=model.facts | {"name": name, "preset": True})


def _checkpoint(source: Path, custom: str | None, threads: int) -> Model:
    import torch

    from facelet.models.backbones import code_hash
    from facelet.models.inference import as_tensor, raw_embeddings
    from facelet.models.weights import find_weights, load_trained

    trained, path = load_trained(source, custom=custom), find_weights(source)
    facts = {
        "name": trained.name,
        "precision": "float",
        "format": "pytorch",
        "sha256": sha256(path),
        "size": trained.size,
    }
    facts |= {"embedding": trained.config.embedding, "weights": trained.fingerprint, "parameters": trained.parameters}
    facts |= {"synthetic": bool(trained.training.get("synthetic")), "training": trained.training}
    if custom and custom == trained.config.name:
        facts["code"] = code_hash(custom)
    crop, usual = as_tensor(self_test_input(trained.size), trained.size), torch.get_num_threads()

    @torch.no_grad()
    def timed_call() -> object:
        torch.set_num_threads(threads)
        return trained.backbone(crop)

    def raw(crops: Pixels) -> Floats:
        torch.set_num_threads(usual)
        return raw_embeddings(trained.backbone, trained.size, crops)

    return Model(facts, f"PyTorch {torch.__version__}", raw, timed_call)


def open_models(
    names: list[str], preprocessing: Preprocessing | None = None, *, custom: str | None = None, threads: int = 1
) -> list[Model]:
    """A folder stands for its exported files or, if it has none, for its weights."""
    models = []
    for name in names:
        if is_preset(name):
            models.append(_preset(name, threads))
        else:
            files = [_file(file, preprocessing, threads) for file in model_files(name)]
            models += files or [_checkpoint(Path(name), custom, threads)]
    return models


def model_files(name: str) -> list[Path]:
    """The exported files that a path or the name of a zoo model stands for."""
    path = Path(name).expanduser()
    path = bundled("zoo") / name if not path.exists() and (bundled("zoo") / name).exists() else path
    require(path.exists(), f"model={name} is no file, folder, zoo model or preset ({', '.join(PRESETS)})")
    return [
        file for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path]) if file.suffix.lower() in ENGINES
    ]
