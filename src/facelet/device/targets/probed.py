"""Ask facelet's own runtime, in another process or on another machine, to run a file."""

import io
import json
import zipfile
from dataclasses import asdict

import numpy as np

from facelet.device.process import call
from facelet.device.reports import Delegation, TargetReport, Timing
from facelet.device.targets.base import Outcome
from facelet.runtime import probe
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import external_weights
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import Pixels

PROBE = ("-m", "facelet.runtime.probe")


def ask(
    command: list[str],
    embedder: Embedder,
    crops: Pixels,
    *,
    what: str,
    timeout: float,
    threads: int = 1,
    seconds: float = 0,
    hint: str = "",
) -> Outcome:
    """The model and crops go over standard input, so nothing is left on the target.

    The report's kind is loopback if the answer came from this very machine.
    """
    model = embedder.path
    require(not external_weights(model), f"{model} keeps its weights in other files: save it as one file to send it")
    stated = embedder.preprocessing and {k: v for k, v in asdict(embedder.preprocessing).items() if v is not None}
    settings = {"format": probe.FORMAT, "suffix": model.suffix.lower(), "threads": threads, "seconds": seconds}
    text = json.dumps(settings | {"preprocessing": stated}).encode()
    request = io.BytesIO()
    np.savez(request, model=np.fromfile(model, np.uint8), crops=crops, options=np.frombuffer(text, np.uint8))
    reply, _ = call(command, what=what, timeout=timeout, stdin=request.getvalue(), hint=hint)
    try:
        with np.load(io.BytesIO(reply[reply.find(b"PK\x03\x04") :])) as found:  # a login script may print first
            told = json.loads(found["report"].tobytes())
            outputs = found["outputs"]
        kind = "loopback" if told.pop("boot") == probe.boot() else "measured"
        told["delegation"] = Delegation(**told["delegation"])
        told["latency"] = Timing(**told["latency"]) if "latency" in told else None
        return Outcome(TargetReport(kind=kind, **told), outputs)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise FaceletError(f"{what} sent an answer that is not facelet's, or was cut off") from None
