"""One model in training: its backbone, losses, optimizers and averaged weights."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from facelet.data.faces import Faces
from facelet.models.backbones import BACKBONES, BackboneConfig, build_backbone
from facelet.models.heads import HEADS, Classifier, Loss, directions
from facelet.models.imagenet import load_imagenet
from facelet.models.inference import raw_embeddings
from facelet.models.weights import Trained, load_trained
from facelet.runtime.errors import require
from facelet.training.config import TrainConfig
from facelet.training.optim import build_optimizers
from facelet.training.teacher import Projection, at_size

_SAMPLE = 4096  # crops that a fine-tuned model embeds, to place its new head


class Student(nn.Module):
    def __init__(self, config: TrainConfig, classes: int, device: torch.device) -> None:
        super().__init__()
        self.config, self.name = config, config.label
        if config.init:
            start = load_trained(config.init, custom=config.backbone.name)
            asked = dataclasses.replace(config.backbone, pretrained=None)
            require(
                asked in (BackboneConfig(), start.config) and config.size in (TrainConfig.size, start.size),
                f"init={config.init} brings its own backbone and size: leave those out",
            )
        else:
            start = Trained("", config.backbone, config.size, build_backbone(config.backbone, config.size), {})
            if config.backbone.pretrained:
                load_imagenet(cast(nn.Sequential, start.backbone), config.backbone.pretrained)
        self.architecture, self.size, self.parent = start.config, start.size, start.training
        self.backbone = start.backbone.train()
        self.averaged = copy.deepcopy(self.backbone).requires_grad_(False)
        self.anchor = None
        if config.init and config.optim.anchor and not config.teacher.path:
            self.anchor = copy.deepcopy(self.backbone.eval()).requires_grad_(False)
        head = HEADS.get(config.head.name)
        self.head = head(config.head, self.architecture.embedding, classes) if head else None
        self.projection: Projection | None = None
        layout = torch.channels_last if self.architecture.name in BACKBONES else torch.contiguous_format
        self.to(device=device, memory_format=layout)  # type: ignore[call-overload]
        self.optimizers = build_optimizers(config.optim, self.backbone, self.head)
        # Values that change from step to step live on the device, where a captured graph can read them.
        self.rate, self.ramp, self.blend, self.skip = (torch.zeros((), device=device) for _ in range(4))
        self._bind()
        self.embed: Callable[[Tensor], Tensor] = self._embed

    def _bind(self) -> None:
        for optimizer in self.optimizers:
            cast(Any, optimizer).found_inf = self.skip
            for group in optimizer.param_groups:
                group["lr"] = self.rate

    def begin(self, faces: Faces, teacher: Tensor | None) -> None:
        """Fit what depends on the data. `teacher` has its embeddings of `faces.sample(len(teacher))`."""
        start = None
        if self.config.init:
            chosen = faces.sample(_SAMPLE if teacher is None else len(teacher))
            start = torch.from_numpy(raw_embeddings(self.averaged.eval(), self.size, faces.take(chosen, self.size)))
            if isinstance(self.head, Classifier):
                # Random centres would tear the trained embedding apart in the first steps.
                sums = torch.zeros(self.head.centres.shape).index_add_(0, torch.from_numpy(faces.labels[chosen]), start)
                centres = self.head.centres.data
                centres.copy_(directions(sums).where(sums.any(1, keepdim=True), centres.cpu()))
        if teacher is not None:
            self.projection = Projection(teacher, self.architecture.embedding, start).to(self.rate.device)

    def schedule(self, step: int, progress: float) -> None:
        optim, warmup = self.config.optim, self.config.head.warmup
        self.rate.fill_(optim.rate(progress) * (optim.fine_tune if self.config.init else 1))
        self.ramp.fill_(min(1, progress / warmup) if warmup else 1)
        self.blend.fill_(1 / (1 + optim.average * step))

    def _embed(self, pixels: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=pixels.is_cuda, cache_enabled=False):
            embeddings: Tensor = self.backbone(at_size(pixels, self.size))
        return embeddings.float()

    def forward(self, pixels: Tensor, labels: Tensor, teacher: Tensor | None) -> Loss:
        """`labels` may cover only the first rows: the others are new faces, which only a teacher can judge."""
        embeddings = self.embed(pixels)
        wanted = (len(pixels), self.architecture.embedding)
        require(
            embeddings.shape == wanted,
            f"the backbone gives {tuple(embeddings.shape)}, and backbone.embedding asks for {wanted}",
        )
        unit = directions(embeddings)
        loss, stats = (
            self.head(embeddings[: len(labels)], labels, self.ramp) if self.head else Loss(unit.new_zeros(()), {})
        )
        if self.projection:
            stats["teacher_cosine"] = (unit * self.projection(teacher)).sum(1).mean()
            loss = loss + (self.config.teacher.weight if self.head else 1) * (1 - stats["teacher_cosine"])
        if self.anchor is not None:
            stats["anchor_cosine"] = (unit * directions(self.anchor(at_size(pixels, self.size)))).sum(1).mean()
            loss = loss + self.config.optim.anchor * (1 - stats["anchor_cosine"])
        stats |= {"loss": loss, "spread": (unit - unit.mean(0)).norm(dim=1).mean()}
        return Loss(loss, {name: value.detach() for name, value in stats.items()})

    @torch.no_grad()
    def update(self) -> None:
        """Step, unless a gradient is not finite, and move the average."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.skip.copy_(~nn.utils.clip_grad_norm_(trained, self.config.optim.clip).isfinite())
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        now, averaged = (_floats(module) for module in (self.backbone, self.averaged))
        change = torch._foreach_sub(now, averaged)
        torch._foreach_mul_(change, self.blend)
        torch._foreach_add_(averaged, change)

    def is_finite(self) -> bool:
        return bool(torch.stack(torch._foreach_norm(_floats(self), float("inf"))).isfinite().all())

    def trained(self, training: dict[str, Any]) -> Trained:
        """The averaged weights, which are the run's result."""
        start = {"init": self.parent} if self.config.init else {"imagenet": bool(self.config.backbone.pretrained)}
        own = {"head": self.config.head.name, "synthetic": training["synthetic"] or self.parent.get("synthetic", False)}
        return Trained(self.name, self.architecture, self.size, self.averaged.eval(), training | start | own)

    def snapshot(self) -> dict[str, Any]:
        return {"state": self.state_dict(), "optimizers": [optimizer.state_dict() for optimizer in self.optimizers]}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.load_state_dict(snapshot["state"])
        for optimizer, state in zip(self.optimizers, snapshot["optimizers"], strict=True):
            for saved, group in zip(state["param_groups"], optimizer.param_groups, strict=True):
                saved["capturable"] = group.get("capturable")  # a run may move between a CPU and a GPU
            optimizer.load_state_dict(state)
        self._bind()


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
