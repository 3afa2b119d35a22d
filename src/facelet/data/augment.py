"""Augmentation of whole batches on the training device.

Each effect takes a fixed number of random rows. Shapes are therefore static and nothing reads a value back, which
is what CUDA graphs need, and a rare effect costs little on a CPU.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facelet.data.filters import blur_filters, distance_filters, smooth_basis
from facelet.runtime.errors import require
from facelet.runtime.images import CROP, Pixels


@dataclass
class AugmentConfig:
    """The share of each batch that gets each effect."""

    flip: float = 0.5
    jitter: float = 0.5
    """The error of a detector's landmarks: a small turn, scaling and shift."""
    light: float = 0.4
    """Brightness, contrast, colour and side light."""
    dark: float = 0.04
    blur: float = 0.1
    distance: float = 0.15
    occlusion: float = 0.05
    reshape: float = 0.0
    """Warp the face into a new one, and turn it. Needs an online teacher to say who that is."""
    mix: float = 0.0
    """Blend the face with another at a like angle. Needs an online teacher too."""
    smallest: int = 12
    """Fewest pixels across a crop that `distance` leaves."""

    def __post_init__(self) -> None:
        for name, share in asdict(self).items():
            require(name == "smallest" or 0 <= share <= 1, f"augment.{name} is a share from 0 to 1, not {share}")
        require(4 <= self.smallest <= 56, f"augment.smallest must be from 4 to 56, not {self.smallest}")


class Views(NamedTuple):
    """NCHW pixels from 0 to 255, with the same geometry and mixing in both."""

    clean: Tensor
    degraded: Tensor
    flipped: Tensor


def _uniform(x: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return torch.rand(len(x), channels, 1, 1, device=x.device) * (high - low) + low


class Augment(nn.Module):
    ramp: Tensor
    basis: Tensor
    blurs: Tensor
    distances: Tensor

    def __init__(self, config: AugmentConfig, size: int) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("ramp", (torch.arange(size) + 0.5) * 2 / size - 1, persistent=False)
        self.register_buffer("basis", smooth_basis(size, 7), persistent=False)
        self.register_buffer("blurs", blur_filters(size), persistent=False)
        self.register_buffer("distances", distance_filters(size, config.smallest), persistent=False)

    def unchanged(self, batch: int) -> int:
        """How many rows, from the first, still show the person of their label."""
        return batch - math.ceil(batch * max(self.config.mix, self.config.reshape))

    def forward(self, crops: Tensor, yaw: Tensor) -> Views:
        """crops: (N, H, W, 3), uint8. yaw: (N,), which pairs faces for mixing, and may be all zero."""
        clean, flipped = self.compose(crops, yaw)
        return Views(clean, self.degrade(clean), flipped)

    def mirror(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The pixels with some faces mirrored, and which ones."""
        flipped = torch.rand(len(x), device=x.device) < self.config.flip
        return torch.where(flipped[:, None, None, None], x.flip(3), x), flipped

    def compose(self, crops: Tensor, yaw: Tensor) -> tuple[Tensor, Tensor]:
        """The geometry and mixing, which a teacher sees too: (N, 3, H, W) pixels, and which are mirrored."""
        config = self.config
        x, flipped = self.mirror(crops.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format))
        if config.mix:
            x = self._mix(x, torch.where(flipped, -yaw, yaw))
        if config.reshape:
            x = self._some(x, config.reshape, self._reshape, first=self.unchanged(len(x)))
        return self._some(x, config.jitter, self._jitter), flipped

    def degrade(self, clean: Tensor) -> Tensor:
        """clean: (N, 3, H, W), 0 to 255. Gives what a poor camera makes of it, which only the student sees."""
        config = self.config
        x = self._some(clean.clone(), config.occlusion, self._occlude)
        x = self._some(x, config.light, self._light)
        x = self._some(x, config.blur, lambda part: self._filter(part, self.blurs))
        x = self._some(x, config.dark, self._darken)
        x = self._some(x, config.distance, lambda part: self._filter(part, self.distances))
        return x.clamp_(0, 255).round_()

    @staticmethod
    def _some(x: Tensor, share: float, effect: Callable[[Tensor], Tensor], first: int = 0) -> Tensor:
        """Apply `effect` in place to a random `share` of the batch, drawn from row `first` on."""
        if not share:
            return x
        rows = first + torch.rand(len(x) - first, device=x.device).argsort()[: math.ceil(len(x) * share)]
        return x.index_copy_(0, rows, effect(x.index_select(0, rows)))

    def _field(self, x: Tensor, channels: int) -> Tensor:
        """(N, channels, H, W): smooth noise of about unit size, mostly alike left and right, as faces are."""
        knots = torch.randn(len(x), channels, 7, 7, device=x.device)
        mirror = knots.flip(3)
        if channels == 2:  # a displacement: its x part changes sign in a mirror
            mirror = torch.stack([-mirror[:, 0], mirror[:, 1]], 1)
        return self.basis @ (0.8 * knots + 0.6 * mirror) @ self.basis.T

    def _mix(self, x: Tensor, yaw: Tensor) -> Tensor:
        """From an even blend, which gives a face between two people, to a swap of features."""
        first = len(x) - math.ceil(len(x) * self.config.mix)
        gaps = (yaw[first:, None] - yaw).abs() + 3 * torch.rand(len(x) - first, len(x), device=x.device)
        gaps.diagonal(first).fill_(math.inf)
        own = x[first:]
        weight = torch.sigmoid(self._field(own, 1) * _uniform(own, 0, 2) ** 2 + _uniform(own, -1.5, 0.5))
        return torch.cat([x[:first], own.lerp(x[gaps.argmin(1)], weight)])

    def _reshape(self, x: Tensor) -> Tensor:
        across = self.ramp[None, :]
        down = self.ramp[:, None]
        # Near parts of a head move furthest as it turns: the middle of the face, and the nose most of all.
        depth = torch.exp(-(across**2) / 0.4 - (down - 0.2) ** 2 / 1.2)
        depth = depth + 0.4 * torch.exp(-(across**2) / 0.03 - (down - 0.22) ** 2 / 0.06) - 0.6
        turn = torch.randn(len(x), 2, 1, 1, device=x.device) * 0.05 * depth
        shift = self._field(x, 2) * _uniform(x, 0.005, 0.027) + turn
        return self._sample(x, across + shift[:, 0], down + shift[:, 1])

    def _jitter(self, x: Tensor) -> Tensor:
        angle, zoom, right, low = torch.randn(4, len(x), 1, 1, device=x.device) * 0.035
        cos = zoom.exp() * angle.cos()
        sin = zoom.exp() * angle.sin()
        across = self.ramp[None, :]
        down = self.ramp[:, None]
        return self._sample(x, cos * across - sin * down + right, sin * across + cos * down + low)

    @staticmethod
    def _sample(x: Tensor, across: Tensor, down: Tensor) -> Tensor:
        return F.grid_sample(x, torch.stack([across, down], -1), align_corners=False)

    def _light(self, x: Tensor) -> Tensor:
        saturation = _uniform(x, -0.2, 1.5).clamp_min(0)
        x = x.mean(1, keepdim=True).lerp(x, saturation)
        level = x.mean((1, 2, 3), keepdim=True)
        x = level.lerp(x, _uniform(x, 0.7, 1.25))
        side = _uniform(x, -0.35, 0.35) * self.ramp + _uniform(x, -0.2, 0.2) * self.ramp[:, None]
        cast = 1 + _uniform(x, -0.1, 0.1, channels=3) * saturation
        return (x * (side + _uniform(x, 0.65, 1.25)) * cast).clamp_(0, 255)

    @staticmethod
    def _darken(x: Tensor) -> Tensor:
        """Little light, the shot and read noise that come with it, and some of the camera's gain."""
        exposure = _uniform(x, math.log(0.1), math.log(0.7)).exp()
        x = x.clamp_min(0) * exposure
        noisy = x + torch.randn_like(x) * (x * _uniform(x, 0.02, 0.5) + _uniform(x, 0.5, 6)).sqrt()
        return noisy * exposure ** -_uniform(x, 0, 1)

    @staticmethod
    def _filter(x: Tensor, bank: Tensor) -> Tensor:
        pair = bank[torch.randint(len(bank), (len(x),), device=x.device)]
        rows = (x.flatten(1, 2) @ pair[:, 1].mT).view_as(x)
        return pair[:, :1] @ rows

    def _occlude(self, x: Tensor) -> Tensor:
        across = (self.ramp - _uniform(x, -0.7, 0.7)).abs() < _uniform(x, 14 / CROP, 0.55)
        down = (self.ramp[:, None] - _uniform(x, -0.7, 0.9)).abs() < _uniform(x, 14 / CROP, 0.35)
        return torch.where(across & down, _uniform(x, 0, 200) + _uniform(x, 0, 55, channels=3), x)


def new_faces(crops: Pixels, count: int) -> Pixels:
    """crops: (N, H, W, 3). Gives `count` blends of them, warped and lit anew, and the same ones every time."""
    augment = Augment(AugmentConfig(mix=1, reshape=1, light=0.7), crops.shape[1])
    made = [crops[:0]]
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for start in range(0, count, 64):
            chosen = crops[torch.randint(len(crops), (64,)).numpy()]
            views = augment(torch.from_numpy(chosen), torch.zeros(len(chosen)))
            made.append(views.degraded.permute(0, 2, 3, 1).byte().numpy()[: count - start])
    return np.concatenate(made)
