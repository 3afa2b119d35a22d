"""What every target takes and gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from facelet.runtime.engines import Floats
from facelet.runtime.errors import require


@dataclass
class TargetOptions:
    target: str = "local"
    """local, ssh, adb, tflite-micro, ethos-u or qemu."""
    threads: int = 1
    seconds: float = 2.0
    """Of timing for each file."""
    timeout: float = 120.0
    """Seconds that any one call to the target may take."""
    host: str | None = None
    """ssh: the board, as user@name."""
    port: int | None = None
    ssh_config: str | None = None
    """ssh: a config file in place of your own."""
    python: str = "python3"
    """ssh: the board's Python, with the facelet runtime installed."""
    serial: str | None = None
    """adb: which phone."""
    benchmark: str | None = None
    """adb: the benchmark_model binary built for the phone."""
    delegate: str = "xnnpack"
    """adb: xnnpack, gpu, nnapi, or the path of an external delegate on the phone."""
    accelerator: str = "ethos-u55-128"
    """ethos-u: Vela's accelerator configuration."""
    sysroot: str = "build/arm64"
    """qemu: what `make arm` unpacks."""

    def __post_init__(self) -> None:
        require(1 <= self.threads <= 256, f"threads must be from 1 to 256, not {self.threads}")
        require(
            0 < self.seconds < self.timeout <= 86400,
            "seconds must be positive and below timeout, and that at most a day",
        )


class Outcome(NamedTuple):
    report: dict[str, Any]
    """Has `kind`: measured, emulated, estimated, or loopback for a board that turns out to be the host."""
    outputs: Floats | None
    """Raw embeddings of the first crops, if the target computes any."""
