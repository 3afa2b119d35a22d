"""Everything that defines a run."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from facelet.data.augment import AugmentConfig
from facelet.data.config import DataConfig
from facelet.models.backbones import SIZES, BackboneConfig
from facelet.models.heads import HEADS, HeadConfig
from facelet.runtime.engines import MAX_THREADS
from facelet.runtime.errors import require
from facelet.training.optim import OptimConfig
from facelet.training.teacher import TeacherConfig

DEFAULT_EPOCHS = 30
MAX_BATCH = 16384
PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

# Unset, these stay out of the run folder's hash, so that a run begun before they existed is found again.
_ADDED_KEYS = ("backbone.min_channels", "compatible_with", "teacher.backbone", "teacher.views")


@dataclass
class TrainerConfig:
    """How a run uses the machine. These may change between a stop and a resume."""

    accelerator: str = "auto"
    precision: str = "auto"
    """`bf16`, `fp16` or `fp32`. `auto` is bf16 where the device has it, else fp16 on a GPU and fp32 on a CPU."""
    devices: int = 1
    """Processes on each node. Under torchrun or SLURM, the launcher's count is used."""
    threads: int | None = None
    """CPU threads of each process."""
    workers: int | None = None
    """Processes that read and decode batches. By default none for a decoded pack on a CPU."""
    compile: bool | None = None
    """`torch.compile`. By default on for GPU runs long enough to repay it."""
    graphs: bool = True
    """Replay each step as a CUDA graph, when there is one GPU."""
    clock: str = "wall"
    """What `minutes` counts: `wall` time, or `cpu` time of this process, which is fair on a shared machine."""
    checks: int = 10
    """How many times held-out people are verified."""
    save_minutes: float = 3.0
    log_steps: int = 25

    def __post_init__(self) -> None:
        require(
            self.accelerator in ("auto", "cpu", "gpu"), f"trainer.accelerator={self.accelerator}: use auto, cpu or gpu"
        )
        require(
            self.precision in ("auto", *PRECISIONS),
            f"trainer.precision={self.precision} is not one of auto, {', '.join(PRECISIONS)}",
        )
        require(self.clock in ("wall", "cpu"), f"trainer.clock must be wall or cpu, not {self.clock}")
        for name, least in {
            "devices": 1,
            "threads": 1,
            "workers": 0,
            "checks": 1,
            "save_minutes": 0,
            "log_steps": 1,
        }.items():
            value = getattr(self, name)
            require(value is None or value >= least, f"trainer.{name} must be at least {least}, not {value}")
        for name in ("devices", "threads", "workers"):
            value = getattr(self, name) or 0
            require(value <= MAX_THREADS, f"trainer.{name} must be at most {MAX_THREADS}, not {value}")


@dataclass
class TrainConfig:
    name: str | None = None
    out: str | None = None
    """The run folder. By default `runs/NAME-HASH`, so the same command resumes and another starts afresh."""
    size: int = 112
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    init: str | None = None
    """Start from this run, checkpoint or zoo model, with its backbone and size, and a new head."""
    compatible_with: str | None = None
    """Distil into this model's embedding space, so that what it enrolled still matches. By default that of `init`."""
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    data: DataConfig = field(default_factory=DataConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    turned: float = 0.0
    """The share of each batch that is drawn from the most turned heads. Needs the detector."""
    batch: int = 128
    """Images a step, on each device."""
    epochs: float | None = None
    steps: int | None = None
    minutes: float | None = None
    """The schedule ends with whichever of epochs, steps and minutes runs out first."""
    seed: int = 0
    together: list[str] = field(default_factory=list)
    """Experiments whose models train beside this one, on the same batches and teacher pass."""
    trainer: TrainerConfig = field(default_factory=TrainerConfig)

    def __post_init__(self) -> None:
        require(self.size in SIZES, f"size must be 56 or 112, not {self.size}")
        require(
            self.head.name in (*HEADS, "none"), f"head.name={self.head.name} is not one of {', '.join(HEADS)}, none"
        )
        require(self.head.name != "none" or self.teacher.path, "head=none needs a teacher, such as teacher=edgeface_xs")
        require(2 <= self.batch <= MAX_BATCH, f"batch must be from 2 to {MAX_BATCH}, not {self.batch}")
        views = self.teacher.views or 1
        require(
            self.batch % views == 0 and self.batch >= 2 * views,
            f"batch={self.batch} must be teacher.views={views} times two or more faces",
        )
        require(0 <= self.turned < 1, f"turned is a share from 0 to below 1, not {self.turned}")
        require(not (self.turned and self.head.name == "triplet"), "turned cannot be used with head=triplet")
        require(self.seed >= 0, f"seed must not be negative, not {self.seed}")
        for name in ("epochs", "steps", "minutes"):
            value = getattr(self, name)
            require(value is None or 0 < value < 1e12, f"{name} must be positive, not {value}")
        require(re.fullmatch(r"\w[\w.-]*", self.label), f"name={self.label} may hold letters, digits, _, - and . only")

    @property
    def label(self) -> str:
        model = "tuned" if self.init else f"{self.backbone.name.rpartition(':')[2]}_{self.size}"
        return self.name or f"{model}_{self.head.name}_{self.data.name}"

    def recipe(self) -> dict[str, Any]:
        """The settings that decide the result, by dotted name. A resumed run must have the same."""
        flat: dict[str, Any] = {}
        for key, value in asdict(self).items():
            flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        return {key: value for key, value in flat.items() if key != "out" and not key.startswith("trainer.")}

    @property
    def folder(self) -> Path:
        recipe = {key: value for key, value in self.recipe().items() if value is not None or key not in _ADDED_KEYS}
        digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
        return Path(self.out).expanduser() if self.out else Path("runs", f"{self.label}-{digest[:6]}")
