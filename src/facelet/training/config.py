"""Everything that defines a run."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

import torch

from facelet.data.augment import AugmentConfig
from facelet.data.config import DataConfig
from facelet.models.backbones import BackboneConfig, check_backbone
from facelet.models.heads import HEADS, HeadConfig
from facelet.models.stated import StatedPreprocessing
from facelet.runtime.engines import MAX_THREADS
from facelet.runtime.errors import require
from facelet.runtime.shapes import InputShape
from facelet.training.optim import OptimConfig
from facelet.training.teacher import TeacherConfig

DEFAULT_EPOCHS = 30
MAX_BATCH = 16384
PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

# A run folder's hash covers these keys always, and any other only where it is not at its default. So a new key does
# not orphan a run that was begun before it existed. Never add to this list.
_FIRST_KEYS = frozenset(
    """
    name size backbone.name backbone.width backbone.depth backbone.activation backbone.embedding backbone.stages
    backbone.pretrained head.name head.margin head.scale head.warmup head.sample head.mining head.k optim.name
    optim.lr optim.weight_decay optim.schedule optim.drops optim.warmup optim.average optim.clip optim.fine_tune
    optim.anchor init teacher.path teacher.timm teacher.mean teacher.std teacher.bgr teacher.mode teacher.weight
    data.name data.path data.dev data.held_out data.synthetic data.align data.storage data.level data.keep_overlap
    augment.flip augment.jitter augment.light augment.dark augment.blur augment.distance augment.occlusion
    augment.reshape augment.mix augment.smallest turned batch epochs steps minutes seed together
    """.split()  # noqa: SIM905
)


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
    logger: Any = None
    """A Lightning logger's `_target_` and keys, or false for none. By default TensorBoard. Or choose `logger=NAME`."""
    callbacks: dict[str, Any] = field(default_factory=dict)
    """Lightning callbacks by a name of your choice: each has a `_target_` and its keys."""
    strategy: Any = None
    """A Lightning strategy's name, or its `_target_` and keys. By default DDP, where there are several processes."""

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
class TrainConfig(StatedPreprocessing):
    """`mean`, `std`, `bgr` and `output` describe a third party's ONNX file in `init`."""

    name: str | None = None
    out: str | None = None
    """The run folder. By default `runs/NAME-HASH`, so the same command resumes and another starts afresh."""
    size: int | str = 112
    """The input's side, from 32 to 112, or its height and width as 112x96."""
    channels: int = 3
    """One for a grey or infrared camera."""
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    losses: dict[str, Any] = field(default_factory=dict)
    """Further terms of your own, by name: each has a `_target_`, a `weight` and its own keys."""
    sampler: dict[str, Any] = field(default_factory=dict)
    """A `_target_` and its keys, in place of the built-in samplers."""
    optim: OptimConfig = field(default_factory=OptimConfig)
    init: str | None = None
    """Start from this run, checkpoint, zoo model, export or ONNX file, with its backbone and size, and a new head."""
    prune: str | None = None
    """Start from this larger FaceletNet of the same input size, cut down to `backbone`."""
    grow: str | None = None
    """Start from this smaller FaceletNet of the same input size, widened and deepened to `backbone`."""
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
        if not self.init:  # which brings its own
            check_backbone(self.backbone, self.shape)
        starts = [key for key in ("init", "prune", "grow") if getattr(self, key)]
        require(len(starts) < 2, f"give only one of {' and '.join(starts)}")
        known = self.head.name in (*HEADS, "none") or ":" in self.head.name
        require(known, f"head.name={self.head.name} is not one of {', '.join(HEADS)}, none")
        for key, plugin in {"sampler": self.sampler, **{f"losses.{k}": v for k, v in self.losses.items()}}.items():
            require(plugin == {} or (isinstance(plugin, dict) and "_target_" in plugin), f"{key} needs a _target_")
        for name in self.losses:
            reserved = name in ("loss", "spread", "skipped", "accuracy", "lr", "step", "seconds", "model")
            require(name.isidentifier() and not reserved, f"losses.{name}: give that term another name")
        require(not (self.sampler and self.turned), "turned is for the built-in sampler")
        require(
            self.head.name != "none" or self.teacher.path or self.losses,
            "head=none needs a teacher, such as teacher=edgeface_xs",
        )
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
    def shape(self) -> InputShape:
        return InputShape.of(self.size, self.channels)

    @property
    def label(self) -> str:
        model = "tuned" if self.init else f"{self.backbone.label}_{self.shape}"
        return self.name or f"{model}_{self.head.name.rpartition(':')[2]}_{self.data.name}"

    def recipe(self) -> dict[str, Any]:
        """The settings that decide the result, by dotted name. A resumed run must have the same."""
        flat: dict[str, Any] = {}
        for key, value in asdict(self).items():
            if is_dataclass(getattr(self, key)):
                flat |= {f"{key}.{name}": each for name, each in value.items()}
            else:
                flat[key] = value
        return {key: value for key, value in flat.items() if key != "out" and not key.startswith("trainer.")}

    @property
    def folder(self) -> Path:
        if self.out:
            return Path(self.out).expanduser()
        defaults = TrainConfig().recipe()
        recipe = {key: value for key, value in self.recipe().items() if key in _FIRST_KEYS or value != defaults[key]}
        digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
        return Path("runs", f"{self.label}-{digest[:6]}")
