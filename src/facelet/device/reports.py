"""What a target tells of a file."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Of one crop, in the engine alone. An old `benchmark_model` gives only the mean."""

    median_ms: float | None = None
    p95_ms: float | None = None
    mean_ms: float | None = None
    runs: int | None = None
    place: str | None = None
    """The device and the threads. Times with one place, design and set of features can be compared."""
    device: str | None = None
    architecture: str | None = None
    design: str | None = None
    features: list[str] | None = None
    cores: int | None = None
    engine: str | None = None
    threads: int | None = None


@dataclass(frozen=True, kw_only=True)
class Delegation:
    """How many of a file's `ops` are `delegated` to fast kernels, in how many `parts`, and which kinds are `left`."""

    delegate: str | None = None
    ops: int | None = None
    delegated: int | None = None
    parts: int | None = None
    left: list[str] | None = None
    share: str | None = None
    """In words, where a tool gives no counts."""


@dataclass(frozen=True)
class Agreement:
    """Of the target's outputs with the host's."""

    inputs: int
    mean_cosine: float
    identical: bool


@dataclass(kw_only=True)
class TargetReport:
    kind: str
    """measured, emulated, estimated, or loopback for a board that turns out to be the host."""
    device: str
    engine: str
    memory: dict[str, int]
    """Such as `arena_bytes` and `flash_bytes`."""
    delegation: Delegation
    latency: Timing | None = None
    cycles: int | None = None
    estimated_ms: float | None = None
    threads: int | None = None
    architecture: str | None = None
    design: str | None = None
    features: list[str] | None = None
    cores: int | None = None
    target: str | None = None
    place: str | None = None
    agreement: Agreement | None = None
    suites: dict[str, dict[str, Any]] = field(default_factory=dict)
    """As a result stores them, for those that were scored on the target."""

    @property
    def milliseconds(self) -> float | None:
        """Measured or estimated."""
        return self.estimated_ms or (self.latency.median_ms or self.latency.mean_ms if self.latency else None)
