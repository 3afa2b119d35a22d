"""Other people's face embedders that facelet knows by name."""

import logging
from dataclasses import dataclass
from pathlib import Path

from facelet.runtime.assets import EDGEFACE_XS, EDGEFACE_XXS, Asset
from facelet.runtime.embedder import Embedder
from facelet.runtime.files import atomic, cache_folder, sha256
from facelet.runtime.signature import Preprocessing


def _dynamically_quantized(path: Path) -> Path:
    """Of its matrix products, as convolutions get slower that way. The weights have 7 bits, which no CPU saturates."""
    out = cache_folder() / "models" / f"{path.stem}-{sha256(path)[:16]}-dynamic.onnx"
    if not out.exists():
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        logging.disable(logging.WARNING)  # it advises a step that serves static quantization
        try:
            with atomic(out) as partial:
                quantize_dynamic(onnx.load(path), partial, ["MatMul", "Gemm"], per_channel=True, reduce_range=True)
        finally:
            logging.disable(logging.NOTSET)
    return out


@dataclass(frozen=True)
class Preset:
    asset: Asset
    preprocessing: Preprocessing
    timm: str | None = None
    """The architecture, where the makers release PyTorch weights."""
    dynamic: bool = False
    """Run it after ONNX Runtime's dynamic quantization."""

    def file(self) -> Path:
        path = self.asset.path()
        if self.timm and path.suffix != ".onnx":
            from facelet.models.third_party import timm_as_onnx

            path = timm_as_onnx(self.timm, path)
        return _dynamically_quantized(path) if self.dynamic else path

    def open(self, threads: int = 1) -> Embedder:
        return Embedder(self.file(), threads=threads, preprocessing=self.preprocessing)


_CENTRED = Preprocessing((127.5,), (127.5,))
_INSIGHTFACE = "https://github.com/deepinsight/insightface (the buffalo model packs)"
PRESETS = {
    "edgeface_xxs": Preset(EDGEFACE_XXS, _CENTRED, "edgenext_xx_small"),
    "edgeface_xxs_dynamic": Preset(EDGEFACE_XXS, _CENTRED, "edgenext_xx_small", dynamic=True),
    "edgeface_xs": Preset(EDGEFACE_XS, _CENTRED, "edgenext_x_small"),
    "mobilefacenet_foamliu": Preset(
        Asset(
            "mobilefacenet_foamliu.onnx",
            "https://github.com/foamliu/MobileFaceNet (weights/MobileFaceNet.onnx serves as it is)",
            others=("MobileFaceNet.onnx",),
        ),
        Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    ),
    "mobilefacenet_insightface": Preset(
        Asset("mobilefacenet_insightface.onnx", "https://github.com/honghuCode/mobileFacenet-ncnn (converted to ONNX)"),
        Preprocessing(),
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


def is_preset(name: str) -> bool:
    return name in PRESETS and not Path(name).exists()
