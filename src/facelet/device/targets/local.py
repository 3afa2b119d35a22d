"""This machine."""

import sys
from dataclasses import dataclass, replace

from facelet.device.targets.base import Outcome, TimedTarget
from facelet.device.targets.probed import PROBE, ask
from facelet.runtime.embedder import Embedder
from facelet.runtime.images import Pixels


@dataclass
class Local(TimedTarget):
    """target=local runs the file here, in a process of its own, so that its memory can be told apart."""

    def run(self, embedder: Embedder, crops: Pixels) -> Outcome:
        report, outputs = ask(
            [sys.executable, *PROBE],
            embedder,
            crops,
            what="target=local",
            timeout=self.timeout,
            threads=self.threads,
            seconds=self.seconds,
        )
        return Outcome(replace(report, kind="measured"), outputs)
