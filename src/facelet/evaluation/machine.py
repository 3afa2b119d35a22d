"""The processor that a figure was measured on."""

import platform
import re
from pathlib import Path

# The features that decide which int8 kernels run.
_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimd", "asimddp", "i8mm")


def _cpuinfo(field: str) -> str | None:
    path = Path("/proc/cpuinfo")
    found = re.search(rf"^(?:{field})\s*:\s*(.+)$", path.read_text() if path.exists() else "", re.MULTILINE)
    return found[1] if found else None


def processor() -> str:
    return _cpuinfo("Model") or _cpuinfo("model name") or platform.processor() or platform.machine()


def features() -> list[str]:
    present = (_cpuinfo("flags|Features") or "").split()
    return [feature for feature in _FEATURES if feature in present]
