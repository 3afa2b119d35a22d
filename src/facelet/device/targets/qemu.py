"""The aarch64 engines under emulation."""

from dataclasses import dataclass, replace
from pathlib import Path

import facelet
from facelet.device.targets.base import Outcome, Target
from facelet.device.targets.probed import PROBE, ask
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels


@dataclass
class Qemu(Target):
    """target=qemu shows whether the aarch64 kernels are right. It says nothing of their speed or memory."""

    sysroot: str = "build/arm64"
    """What `make arm` unpacks."""

    def run(self, embedder: Embedder, crops: Pixels) -> Outcome:
        root = Path(self.sysroot).absolute()
        python = root / "usr/bin/python3"
        require(python.exists(), f"{root} has no Arm Python: run `make arm`")
        command = ["qemu-aarch64-static", "-cpu", "cortex-a76", "-L", str(root)]
        command += ["-E", f"PYTHONHOME={root / 'usr'}"]
        command += ["-E", f"PYTHONPATH={root / 'site'}:{Path(facelet.__file__).parents[1]}"]
        command += [str(python), *PROBE]
        hint = "install qemu-user-static"
        report, outputs = ask(command, embedder, crops, what="target=qemu", timeout=self.timeout, hint=hint)
        return Outcome(replace(report, kind="emulated", device="Cortex-A76 under QEMU", memory={}), outputs)
