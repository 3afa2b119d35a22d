"""Run a tool within a time limit, and turn its failure into one line."""

import contextlib
import shutil
import subprocess
from collections.abc import Sequence

import psutil

from facelet.runtime.errors import FaceletError, debugging, require

_LINES = 6


def last_lines(log: str, mark: str = "") -> str:
    """A tool's log on one line. The cause often comes well before the last words. Lines with `mark` are preferred."""
    lines = [line.strip() for line in log.splitlines() if line.strip() and not line.startswith("  ")]  # no traceback
    if debugging():
        return log
    lines = [line for line in lines if mark in line] or lines
    kept = lines if len(lines) <= _LINES else [*lines[:2], "...", *lines[2 - _LINES :]]
    return " | ".join(line[:300] for line in kept if not line.startswith("Traceback"))


def _kill_with_children(pid: int) -> None:
    """They would keep the pipes open."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (*psutil.Process(pid).children(recursive=True), psutil.Process(pid)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def call(command: Sequence[str], *, what: str, timeout: float, stdin: bytes = b"", hint: str = "") -> tuple[bytes, str]:
    """Standard output, and standard error as text."""
    require(shutil.which(command[0]), f"{what} needs {command[0]}, which was not found{hint and ': '}{hint}")
    pipes = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, stderr=pipes, start_new_session=True) as process:
        try:
            out, err = process.communicate(stdin, timeout)
        except BaseException as error:
            _kill_with_children(process.pid)
            if isinstance(error, subprocess.TimeoutExpired):
                raise FaceletError(f"{what} gave no answer within timeout={timeout:g} seconds") from None
            raise
    text = err.decode(errors="replace")
    if process.returncode:
        said = last_lines(text.strip() or out[-4000:].decode(errors="replace")) or f"exit status {process.returncode}"
        raise FaceletError(f"{what} failed: {said}" + (f" ({hint})" if hint and "No module named" in said else ""))
    return out, text
