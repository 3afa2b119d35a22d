"""Targets that run facelet's own runtime: this machine, a board over ssh, and Arm kernels under QEMU."""

import io
import json
import shlex
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import facelet
from facelet.device.base import Outcome, TargetOptions
from facelet.device.process import call
from facelet.runtime import probe
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import external_weights
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import Pixels

_PROBE = ("-m", "facelet.runtime.probe")


def _ask(
    command: list[str], embedder: Embedder, crops: Pixels, options: TargetOptions, seconds: float, hint: str = ""
) -> Outcome:
    """The model and crops go over standard input, so nothing is left on the target."""
    model = embedder.path
    require(not external_weights(model), f"{model} keeps its weights in other files: save it as one file to send it")
    settings: dict[str, Any] = {
        "format": probe.FORMAT,
        "suffix": model.suffix.lower(),
        "threads": options.threads,
        "seconds": seconds,
    }
    settings["preprocessing"] = embedder.preprocessing and asdict(embedder.preprocessing)
    request = io.BytesIO()
    content, text = (np.frombuffer(part, np.uint8) for part in (model.read_bytes(), json.dumps(settings).encode()))
    np.savez(request, model=content, crops=crops, options=text)
    what = f"target={options.target}"
    reply, _ = call(command, what=what, timeout=options.timeout, stdin=request.getvalue(), hint=hint)
    try:
        with np.load(io.BytesIO(reply[reply.find(b"PK\x03\x04") :])) as found:  # a login script may print first
            report, outputs = json.loads(found["report"].tobytes()), found["outputs"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise FaceletError(f"{what} sent an answer that is not facelet's, or was cut off") from None
    is_host = report.pop("boot") == probe.boot()
    return Outcome(report | {"kind": "loopback" if is_host and options.target == "ssh" else "measured"}, outputs)


def local(embedder: Embedder, crops: Pixels, options: TargetOptions) -> Outcome:
    """In a process of its own, so that its memory can be told apart."""
    return _ask([sys.executable, *_PROBE], embedder, crops, options, options.seconds)


def ssh(embedder: Embedder, crops: Pixels, options: TargetOptions, *, timed: bool = True) -> Outcome:
    require(options.host, "target=ssh needs host=USER@BOARD")
    command = [
        "ssh",
        "-T",
        "-oBatchMode=yes",
        "-oConnectTimeout=10",
        "-oServerAliveInterval=5",
        "-oServerAliveCountMax=3",
    ]
    command += ["-p", str(options.port)] * bool(options.port) + ["-F", str(options.ssh_config)] * bool(
        options.ssh_config
    )
    python = f"~/{shlex.quote(options.python[2:])}" if options.python.startswith("~/") else shlex.quote(options.python)
    command += ["--", str(options.host), " ".join([python, *_PROBE])]
    return _ask(
        command,
        embedder,
        crops,
        options,
        options.seconds * timed,
        "install OpenSSH here and the facelet runtime on the board; python= names its Python",
    )


def qemu(embedder: Embedder, crops: Pixels, options: TargetOptions) -> Outcome:
    """Emulation shows whether the aarch64 kernels are right. It says nothing of their speed or memory."""
    root = Path(options.sysroot).absolute()
    python = root / "usr/bin/python3"
    require(python.exists(), f"{root} has no Arm Python: run `make arm`")
    settings = {"PYTHONHOME": root / "usr", "PYTHONPATH": f"{root / 'site'}:{Path(facelet.__file__).parents[1]}"}
    command = ["qemu-aarch64-static", "-cpu", "cortex-a76", "-L", str(root)]
    command += [part for name, value in settings.items() for part in ("-E", f"{name}={value}")]
    report, outputs = _ask([*command, str(python), *_PROBE], embedder, crops, options, 0, "install qemu-user-static")
    return Outcome(report | {"kind": "emulated", "device": "Cortex-A76 under QEMU", "memory": {}}, outputs)
