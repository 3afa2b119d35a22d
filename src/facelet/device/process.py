"""Run a tool within a time limit, and turn its failure into one line."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence

from facelet.runtime.errors import FaceletError, require


def call(command: Sequence[str], *, what: str, timeout: float, stdin: bytes = b"", hint: str = "") -> tuple[bytes, str]:
    """Standard output, and standard error as text."""
    require(shutil.which(command[0]), f"{what} needs {command[0]}, which was not found{hint and ': '}{hint}")
    pipes = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, stderr=pipes, start_new_session=True) as process:
        try:
            out, err = process.communicate(stdin, timeout)
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its children, which would keep the pipes open
            if isinstance(error, subprocess.TimeoutExpired):
                raise FaceletError(f"{what} gave no answer within timeout={timeout:g} seconds") from None
            raise
    text = err.decode(errors="replace")
    if process.returncode:
        said = (
            text.strip() or out[-400:].decode(errors="replace").strip() or f"exit status {process.returncode}"
        ).splitlines()[-1]
        raise FaceletError(f"{what} failed: {said}" + (f" ({hint})" if hint and "No module named" in said else ""))
    return out, text
