"""What a device has room for."""

from dataclasses import dataclass

from facelet.device.footprint import KERNELS
from facelet.runtime.errors import require


@dataclass
class Limits:
    max_ms: float | None = None
    """With any of these three, the largest network that fits is sought, and the command that trains it is printed."""
    max_flash: float | None = None
    """KB for the int8 TFLite file."""
    max_arena: float | None = None
    """KB of TFLite Micro arena, or of an Ethos-U's SRAM."""
    kernels: str = "reference"
    """Whose scratch buffers count against max_arena: reference, cmsis-nn or esp-nn."""

    def check_limits(self) -> None:
        require(self.kernels in KERNELS, f"kernels={self.kernels} is not one of {', '.join(KERNELS)}")
        for name in ("max_ms", "max_flash", "max_arena"):
            limit = getattr(self, name)
            require(limit is None or limit > 0, f"{name} must be positive, not {limit}")

    @property
    def has_limits(self) -> bool:
        return (self.max_ms, self.max_flash, self.max_arena) != (None, None, None)

    def excess(self, flash: int, arena: int, milliseconds: float | None = None) -> str | None:
        """The first limit that these figures are over."""
        figures = {"max_flash": (flash / 1000, "KB"), "max_arena": (arena / 1000, "KB"), "max_ms": (milliseconds, "ms")}
        for name, (value, unit) in figures.items():
            if value and (limit := getattr(self, name)) and value > limit:
                return f"{value:,.{2 if unit == 'ms' else 0}f} {unit}, over {name}={limit:g}"
        return None
