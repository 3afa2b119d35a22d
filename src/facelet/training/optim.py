"""Optimizers and the learning-rate schedule. No step reads a value back to the host."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from facelet.runtime.errors import require

SCHEDULES = ("linear", "cosine", "steps")


@dataclass
class OptimConfig:
    name: str = "muon"
    lr: float = 0.01
    weight_decay: float = 0.05
    """On convolutions and class centres. Norms, biases and PReLU slopes have none."""
    schedule: str = "linear"
    """Down to zero in a line or a cosine, or `steps`: to a tenth at each of `drops`, which are shares of the run."""
    drops: list[float] = field(default_factory=lambda: [0.6, 0.85, 0.95])
    warmup: float = 0.03
    """The share of the run over which the learning rate rises."""
    average: float = 0.02
    """Weights are averaged over about this share of the steps so far. Zero turns averaging off."""
    clip: float = 5.0
    """The most that the backbone's gradient norm may be. As in InsightFace, the head's is left alone."""
    fine_tune: float = 0.1
    """A run with `init` multiplies the learning rate by this."""
    anchor: float = 100.0
    """With `init` and no teacher, the weight of a loss that keeps embeddings near the starting model's. Its norms
    are then frozen too. Without it, a few people make the model forget all others. Zero suits a large dataset."""

    def __post_init__(self) -> None:
        require(self.name in ("muon", "adamw", "sgd"), f"optim.name={self.name} is not one of muon, adamw, sgd")
        require(self.schedule in SCHEDULES, f"optim.schedule={self.schedule} is not one of {', '.join(SCHEDULES)}")
        for name in ("lr", "clip", "fine_tune"):
            require(0 < getattr(self, name) < math.inf, f"optim.{name} must be positive, not {getattr(self, name)}")
        require(self.anchor >= 0, f"optim.anchor must not be negative, not {self.anchor}")
        for name in ("weight_decay", "warmup", "average"):
            require(0 <= getattr(self, name) < 1, f"optim.{name} must be from 0 to below 1, not {getattr(self, name)}")

    def rate(self, progress: float) -> float:
        decay = {
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "steps": 0.1 ** sum(progress >= point for point in self.drops),
        }[self.schedule]
        return self.lr * decay * (min(1, 0.01 + progress / self.warmup) if self.warmup else 1)


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """matrices: (N, rows, columns), wide. Five Newton-Schulz steps bring every singular value near one."""
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.float()


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum (Jordan et al. 2024), scaled to the size of AdamW's steps (Liu et al. 2025).

    Unlike PyTorch's own, it takes convolution kernels, and does all those of one shape in one batch.
    """

    found_inf: Tensor

    def __init__(
        self, parameters: Iterable[Tensor], weight_decay: float, momentum: float = 0.95, bf16: bool = False
    ) -> None:
        self._dtype = torch.bfloat16 if bf16 else torch.float32
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = group["params"]
            beta = group["momentum"]
            gradient = torch.stack([parameter.grad for parameter in parameters]).flatten(2).nan_to_num_(0, 0, 0)
            state = self.state[parameters[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            momentum = state["momentum"]
            update = gradient.lerp_(momentum.lerp_(gradient, 1 - beta), beta)
            rows, columns = update.shape[1:]
            update = orthogonalise(update.mT, self._dtype).mT if rows > columns else orthogonalise(update, self._dtype)
            weights = torch.stack(parameters)
            update = update.reshape(weights.shape) * 0.2 * max(rows, columns) ** 0.5 + group["weight_decay"] * weights
            torch._foreach_copy_(parameters, (weights - group["lr"] * (1 - self.found_inf) * update).unbind())


def build_optimizers(
    config: OptimConfig, backbone: nn.Module, head: nn.Module | None, *, bf16: bool = False
) -> list[torch.optim.Optimizer]:
    """The caller sets each group's `lr`, and each optimizer's `found_inf`, which skips a step."""
    trained = [*backbone.parameters(), *(head.parameters() if head else ())]
    dense = []
    if config.name == "muon":
        kernels = [m.weight for m in backbone.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
        # Depthwise and first layers are too thin to orthogonalise.
        dense = [kernel for kernel in kernels if kernel.shape[1] > 3]
    rest = [p for p in trained if all(p is not d for d in dense)]
    groups = [
        {"params": [p for p in rest if p.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if config.name == "sgd":
        return [torch.optim.SGD(groups, momentum=0.9, fused=True)]
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True, capturable=rest[0].is_cuda)
    return [adamw, Muon(dense, config.weight_decay, bf16=bf16)] if dense else [adamw]
