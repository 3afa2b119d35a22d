"""One model in training: its backbone, losses, optimizers and averaged weights."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from facelet.data.faces import Faces
from facelet.data.pack import UNLABELLED
from facelet.models.backbones import BACKBONES, BackboneConfig, build_backbone
from facelet.models.heads import Classifier, Loss, build_head, l2_normalize
from facelet.models.importers import import_onnx, onnx_source
from facelet.models.inference import as_tensor, autocast, raw_embeddings
from facelet.models.stated import open_file
from facelet.models.weights import Trained, load_trained
from facelet.runtime.errors import require
from facelet.runtime.images import CROP
from facelet.runtime.plugins import built
from facelet.runtime.shapes import InputShape
from facelet.training.config import TrainConfig
from facelet.training.contrast import Centres, Contrast
from facelet.training.growing import grow
from facelet.training.nesting import check_nesting
from facelet.training.optim import build_optimizers
from facelet.training.pruning import prune
from facelet.training.teacher import Projection, at_size

_SAMPLE = 4096  # crops that a fine-tuned model embeds, to place its new head, and that a pruned one is fitted on


def starting_point(config: TrainConfig) -> Trained:
    if not config.init:
        return Trained("", config.backbone, config.shape, build_backbone(config.backbone, config.shape), {})
    usual = TrainConfig().shape
    if file := onnx_source(config.init):
        start = import_onnx(open_file(file, config.preprocessing(None if config.size == usual.size else config.size)))
    else:
        start = load_trained(config.init, custom=config.backbone.name, key="backbone.name")
    asked = dataclasses.replace(config.backbone, pretrained=None)
    same_backbone = asked in (BackboneConfig(), start.config, BackboneConfig(start.config.name))
    same_input = config.shape.size in (usual.size, start.shape.size) and config.channels in (3, start.shape.channels)
    require(same_backbone and same_input, f"init={config.init} brings its own backbone and size: leave those out")
    return start


def freeze_batch_norm(backbone: nn.Module) -> None:
    """Its statistics stay as they are. Dropout ends too."""
    backbone.eval()


def _compatible_model(config: TrainConfig, start: Trained) -> Trained | None:
    if not config.compatible_with:
        return None
    require(config.teacher.path, "compatible_with needs a teacher. Without one, a run stays near its init=")
    model = load_trained(config.compatible_with, custom=config.backbone.name, key="backbone.name")
    require(
        model.config.embedding == start.config.embedding,
        f"compatible_with={config.compatible_with} gives {model.config.embedding} values, "
        f"and this model {start.config.embedding}",
    )
    return model


def _own_loss(name: str, keys: dict[str, Any]) -> nn.Module:
    settings = {key: value for key, value in keys.items() if key not in ("_target_", "weight")}
    loss: nn.Module = built(keys["_target_"], f"losses.{name}", **settings)
    return loss


class Student(nn.Module):
    def __init__(
        self, config: TrainConfig, classes: int, device: torch.device, precision: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.config = config
        self.name = config.label
        self.precision = precision
        start = starting_point(config)
        self.architecture = start.config
        self.shape = start.shape
        self.parent = start.training
        self._compatible = _compatible_model(config, start)
        self.inputs = {"init": start.fingerprint} if config.init else {}
        """The hash of each model that this one starts from or is tied to, by its key."""
        self._resized: Trained | None = None
        """The model that this one is pruned or grown from."""
        if source := config.prune or config.grow:
            key = "prune" if config.prune else "grow"
            self._resized = load_trained(source)
            check_nesting(key, self._resized, start)
            self.parent = self._resized.training
            self.inputs[key] = self._resized.fingerprint
            if config.grow:
                grow(self._resized.backbone, start.backbone)
        if self._compatible:
            self.inputs["compatible_with"] = self._compatible.fingerprint
        self.backbone = start.backbone.train()
        self.averaged = copy.deepcopy(self.backbone).requires_grad_(False)
        self.anchor = None
        if config.init and config.optim.anchor and not config.teacher.path:
            freeze_batch_norm(self.backbone)
            self.anchor = copy.deepcopy(self.backbone).requires_grad_(False)
        self.head = build_head(config.head, self.architecture.embedding, classes)
        self.losses = nn.ModuleDict({name: _own_loss(name, keys) for name, keys in config.losses.items()})
        self.projection: Projection | None = None
        self.contrast: Contrast | None = None
        layout = torch.channels_last if self.architecture.name in BACKBONES else torch.contiguous_format
        self.to(device=device, memory_format=layout)  # type: ignore[call-overload]
        others = nn.ModuleList([*filter(None, [self.head]), self.losses])
        self.optimizers = build_optimizers(config.optim, self.backbone, others, bf16=precision == torch.bfloat16)
        self.scaler = torch.GradScaler(device.type, enabled=precision == torch.float16)
        # Values that change from step to step live on the device, where a captured graph can read them.
        self.rate = torch.zeros((), device=device)
        """The learning rate."""
        self.ramp = torch.zeros((), device=device)
        """The share of the head's margin that is in force."""
        self.ema_rate = torch.zeros((), device=device)
        self.skip = torch.zeros((), device=device)
        """One if this step's gradient is not finite."""
        self._bind()
        self.embed: Callable[[Tensor], Tensor] = self._embed

    def _bind(self) -> None:
        for optimizer in self.optimizers:
            cast(Any, optimizer).found_inf = self.skip
            for group in optimizer.param_groups:
                group["lr"] = self.rate

    def begin(self, faces: Faces, teacher: Tensor | None, centres: Centres | None = None) -> None:
        """Fit what depends on the data. `teacher` has its embeddings of `faces.sample(len(teacher))`."""
        chosen = faces.sample(_SAMPLE if teacher is None else len(teacher))

        @functools.cache
        def embedded(backbone: nn.Module, shape: InputShape) -> Tensor:
            return torch.from_numpy(raw_embeddings(backbone.eval(), shape, faces.take(chosen, min(CROP, shape.side))))

        if self._resized and self.config.prune:
            self._prune(self._resized, faces)
        is_trained = self.config.init or self._resized
        if is_trained and isinstance(self.head, Classifier):
            # Random centres would tear the trained embedding apart in the first steps.
            labels = torch.from_numpy(faces.labels[chosen])
            labelled = labels != UNLABELLED
            classes = self.head.centres.data
            start = embedded(self.averaged, self.shape)
            sums = torch.zeros(classes.shape).index_add_(0, labels[labelled], start[labelled])
            classes.copy_(l2_normalize(sums).where(sums.any(1, keepdim=True), classes.cpu()))
        if teacher is not None:
            space = None
            if self._compatible:
                space = embedded(self._compatible.backbone.to(self.rate.device), self._compatible.shape)
            elif is_trained:
                space = embedded(self.averaged, self.shape)
            self.projection = Projection(teacher, self.architecture.embedding, space).to(self.rate.device)
            self.contrast = Contrast(centres, self.projection) if centres else None

    def _prune(self, larger: Trained, faces: Faces) -> None:
        order = np.random.default_rng(0).permutation(faces.sample(_SAMPLE))
        pixels = as_tensor(faces.take(order, self.shape.side), self.shape, torch.device("cpu"))
        pruned = build_backbone(self.architecture, self.shape)
        prune(larger.backbone, pruned, pixels)
        self.backbone.load_state_dict(pruned.state_dict())
        self.averaged.load_state_dict(pruned.state_dict())

    def schedule(self, step: int, progress: float) -> None:
        optim = self.config.optim
        warmup = self.config.head.warmup
        self.rate.fill_(optim.rate(progress) * (optim.fine_tune if self.config.init else 1))
        self.ramp.fill_(min(1, progress / warmup) if warmup else 1)
        self.ema_rate.fill_(1 / (1 + optim.average * step))

    def _embed(self, pixels: Tensor) -> Tensor:
        pixels = at_size(pixels, self.shape)
        with autocast(pixels.device, self.precision):
            embeddings: Tensor = self.backbone(pixels)
        return embeddings.float()

    def forward(self, pixels: Tensor, labels: Tensor, teacher: Tensor | None) -> Loss:
        """pixels: (N, 3, H, W), 0 to 255. labels: (N,), some maybe `UNLABELLED`. teacher: (N, D), unit rows."""
        embeddings = self.embed(pixels)
        wanted = (len(pixels), self.architecture.embedding)
        require(
            embeddings.shape == wanted,
            f"the backbone gives {tuple(embeddings.shape)}, and backbone.embedding asks for {wanted}",
        )
        unit = l2_normalize(embeddings)
        loss, stats = self.head(embeddings, labels, self.ramp) if self.head else Loss(unit.new_zeros(()), {})
        target = self.projection(teacher) if self.projection else None
        for name, term in self.losses.items():
            stats[name] = term(embeddings, labels, target)
            loss = loss + self.config.losses[name].get("weight", 1.0) * stats[name]
        if target is not None:
            stats["teacher_cosine"] = (unit * target).sum(1).mean()
            distillation = 1 - stats["teacher_cosine"]
            if self.contrast:
                stats["contrast"] = self.contrast(unit, labels, target)
                distillation = distillation + self.config.teacher.contrast * stats["contrast"]
            loss = loss + (self.config.teacher.weight if self.head else 1) * distillation
        if self.anchor is not None:
            fitted = at_size(pixels, self.shape)
            with autocast(pixels.device, self.precision):
                anchored = self.anchor(fitted)
            stats["anchor_cosine"] = (unit * l2_normalize(anchored)).sum(1).mean()
            loss = loss + self.config.optim.anchor * (1 - stats["anchor_cosine"])
        stats |= {"loss": loss, "spread": (unit - unit.mean(0)).norm(dim=1).mean()}
        return Loss(loss, {name: value.detach() for name, value in stats.items()})

    @torch.no_grad()
    def update(self) -> None:
        """Step, unless a gradient is not finite, and move the average."""
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(self.backbone.parameters(), self.config.optim.clip)
        if self.head and (gradients := [each.grad for each in self.head.parameters() if each.grad is not None]):
            norm = norm + nn.utils.get_total_norm(gradients)
        self.skip.copy_(~norm.isfinite())
        for optimizer in self.optimizers:
            optimizer.step()  # not through the scaler, which would wait for the device: `skip` does that job
            optimizer.zero_grad()
        self.scaler.update()
        now, averaged = (_floats(module) for module in (self.backbone, self.averaged))
        change = torch._foreach_sub(now, averaged)
        torch._foreach_mul_(change, self.ema_rate)
        torch._foreach_add_(averaged, change)

    def has_diverged(self, skipped: float) -> bool:
        """`skipped` is the share of recent steps. In fp16, skipping is normal while the loss scale comes down."""
        return (skipped > 0.5 and self.scaler.get_scale() <= 1) or not self._is_finite()

    def _is_finite(self) -> bool:
        return bool(torch.stack(torch._foreach_norm(_floats(self), float("inf"))).isfinite().all())

    def trained(self, training: dict[str, Any]) -> Trained:
        """The averaged weights, which are the run's result."""
        start: dict[str, Any] = {"imagenet": bool(self.config.backbone.pretrained)}
        if self.config.init:
            start = {"init": self.parent}
        elif self._resized:
            start = {"init": self.parent, "pruned" if self.config.prune else "grown": self._resized.name}
        own = {"head": self.config.head.name, "synthetic": training["synthetic"] or self.parent.get("synthetic", False)}
        if self._compatible:
            own["compatible_with"] = self._compatible.fingerprint
        return Trained(self.name, self.architecture, self.shape, self.averaged.eval(), training | start | own)

    def snapshot(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"state": self.state_dict(), "optimizers": optimizers, "scaler": self.scaler.state_dict()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.load_state_dict(snapshot["state"])
        for optimizer, state in zip(self.optimizers, snapshot["optimizers"], strict=True):
            for saved, group in zip(state["param_groups"], optimizer.param_groups, strict=True):
                saved["capturable"] = group.get("capturable")  # a run may move between a CPU and a GPU
            optimizer.load_state_dict(state)
        if snapshot.get("scaler"):  # only a run in fp16 has one
            self.scaler.load_state_dict(snapshot["scaler"])
        self._bind()


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
