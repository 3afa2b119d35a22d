"""A board that has facelet's runtime, over ssh."""

import shlex
from dataclasses import dataclass

from facelet.device.targets.base import Outcome, TimedTarget
from facelet.device.targets.probed import PROBE, ask
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels

_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=5", "-oServerAliveCountMax=3")


@dataclass
class Ssh(TimedTarget):
    """target=ssh runs it on a board."""

    host: str | None = None
    """As user@name."""
    port: int | None = None
    ssh_config: str | None = None
    """A config file in place of your own."""
    python: str = "python3"
    """The board's Python, with the facelet runtime installed."""

    def _command(self) -> list[str]:
        require(self.host, "target=ssh needs host=USER@BOARD")
        command = ["ssh", *_OPTIONS]
        if self.port:
            command += ["-p", str(self.port)]
        if self.ssh_config:
            command += ["-F", self.ssh_config]
        python = f"~/{shlex.quote(self.python[2:])}" if self.python.startswith("~/") else shlex.quote(self.python)
        return [*command, "--", str(self.host), " ".join([python, *PROBE])]

    def run(self, embedder: Embedder, crops: Pixels, *, timed: bool = True) -> Outcome:
        return ask(
            self._command(),
            embedder,
            crops,
            what="target=ssh",
            timeout=self.timeout,
            threads=self.threads,
            seconds=self.seconds if timed else 0,
            hint="install OpenSSH here and the facelet runtime on the board; python= names its Python",
        )
