"""Which device a run uses, and in which precision."""

import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

from facelet.runtime.errors import require
from facelet.runtime.probe import cpu_flags, processor
from facelet.training.config import PRECISIONS, TrainerConfig

_BF16_FLAGS = {"avx512_bf16", "amx_bf16"}
_BF16_CAPABILITY = (8, 0)  # older GPUs only emulate bf16, and cuDNN and Inductor refuse it there


@dataclass(frozen=True)
class Hardware:
    gpu: bool
    precision: str
    """A key of `PRECISIONS`."""
    unused_gpu: str | None = None
    """Why the machine's GPU cannot be used."""

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    def describe(self, device: torch.device, processes: int) -> str:
        threads = torch.get_num_threads()
        name = torch.cuda.get_device_name(device) if self.gpu else f"the CPU ({processor()})"
        parts = [f"Training on {name} in {self.precision}"]
        if self.precision == "fp16":
            parts.append("with loss scaling")
        if processes > 1:
            parts.append(f"{processes} processes")
        if not self.gpu:
            parts.append(f"{threads} thread{'s' * (threads > 1)}{' each' * (processes > 1)}")
        return ", ".join(parts) + (f". The GPU is not used: {self.unused_gpu}" if self.unused_gpu else "")


def _gpu_fault() -> str | None:
    """Why torch cannot run on a GPU that this machine has."""
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        built_for = [int(arch[3:].rstrip("af")) for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
        if built_for and 10 * major + minor < min(built_for):
            return (
                f"it has compute capability {major}.{minor}, and torch {torch.__version__} has no kernels below "
                f"{min(built_for) / 10}. Install a build of torch for an older CUDA"
            )
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _has_nvidia_gpu():
        return None
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    return f"its driver is too old for CUDA {torch.version.cuda}, or not working. Update it, or install another torch"


def _has_nvidia_gpu() -> bool:
    """The driver's own lists, which answer even where CUDA cannot start."""
    return torch.cuda.device_count() > 0 or any(Path("/proc/driver/nvidia/gpus").glob("*"))


def choose_hardware(options: TrainerConfig) -> Hardware:
    fault = None if options.accelerator == "cpu" else _gpu_fault()
    gpu = options.accelerator != "cpu" and torch.cuda.is_available() and not fault
    require(
        gpu or options.accelerator != "gpu", f"trainer.accelerator=gpu cannot be used: {fault or 'no GPU is found'}"
    )
    if gpu:
        has_bf16 = torch.cuda.get_device_capability() >= _BF16_CAPABILITY
        require(has_bf16 or options.precision != "bf16", "this GPU has no bf16: give trainer.precision=fp16")
        fastest = "bf16" if has_bf16 else "fp16"
    else:
        fastest = "bf16" if _BF16_FLAGS & cpu_flags() else "fp32"
    return Hardware(gpu, fastest if options.precision == "auto" else options.precision, fault)


def can_compile() -> bool:
    """Triton builds a launcher for its kernels, which takes a C compiler and Python's headers."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_headers and shutil.which(os.environ.get("CC", "gcc")) is not None
