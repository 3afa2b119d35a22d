"""Third-party model files, which facelet finds or fetches but does not carry."""

from dataclasses import dataclass
from pathlib import Path

from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import models_folder, sha256


@dataclass(frozen=True)
class Asset:
    file: str
    origin: str
    """Where a user gets it."""
    hub: str | None = None
    sha256: str | None = None
    hub_file: str | None = None
    """Its name on the hub, where that differs."""
    others: tuple[str, ...] = ()
    """Other files that serve, such as its makers' own release."""

    def path(self) -> Path:
        """The copy in `FACELET_MODELS`, or else the one from the Hugging Face hub."""
        local = (models_folder() / name for name in (self.file, *self.others))
        path = next((file for file in local if file.is_file()), None) or self._download()
        if path is None:
            raise FaceletError(
                f"{self.file} is missing: get it from {self.origin} and put it in {models_folder().absolute()} "
                "(or set FACELET_MODELS to its folder)"
            )
        require(self.sha256 is None or sha256(path) == self.sha256, f"{path} has the wrong SHA-256: get it again")
        return path

    def _download(self) -> Path | None:
        if self.hub is None:
            return None
        import huggingface_hub

        name = self.hub_file or self.file
        try:
            cached = huggingface_hub.try_to_load_from_cache(self.hub, name)
            return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(self.hub, name))
        except Exception:  # offline, refused or gone: the advice is the same
            return None


YUNET = Asset(
    "face_detection_yunet_2023mar.onnx",
    "https://huggingface.co/opencv/face_detection_yunet",
    hub="opencv/face_detection_yunet",
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
EDGEFACE_XS, EDGEFACE_XXS = (
    Asset(
        f"{name}{suffix}",
        f"https://gitlab.idiap.ch/bob/bob.paper.tbiom2023_edgeface (checkpoints/{name}_q.pt serves as it is)",
        others=(f"{name}_q.pt", other),
    )
    for name, suffix, other in (
        ("edgeface_xs", ".safetensors", "edgeface_xs_gamma_06.pt"),
        ("edgeface_xxs", ".onnx", "edgeface_xxs.pt"),
    )
)
BLAZEFACE_SHORT, BLAZEFACE_FULL = (
    Asset(
        f"blazeface_{name}.tflite",
        f"https://github.com/google-ai-edge/mediapipe (face_detection_{name}.tflite serves as it is)",
        others=(f"face_detection_{name}.tflite",),
    )
    for name in ("short_range", "full_range_sparse")
)
