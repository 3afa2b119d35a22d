"""The TFLite Micro interpreter, built for the host."""

import copy
import io
import re
import sys
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from facelet.device.footprint import footprint, operators
from facelet.device.process import call
from facelet.device.reports import Delegation, TargetReport
from facelet.device.targets.base import Outcome, Target
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import TfliteEngine
from facelet.runtime.errors import FaceletError
from facelet.runtime.images import Pixels

_HINT = 'pip install ".[device]" in the facelet folder'
# The ops that both CMSIS-NN and ESP-NN speed up, and those that only move values.
_FAST = {"ADD", "AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MAX_POOL_2D", "MUL"}
_FAST |= {"CONCATENATION", "RESHAPE", "SLICE"}
_AMPLE_ARENA = 2**26


@dataclass
class TfliteMicro(Target):
    """target=tflite-micro runs the real interpreter with its reference kernels. Outputs and arena count, time not."""

    endings = (".int8.tflite",)

    def on_host(self, embedder: Embedder) -> tuple[Embedder, float]:
        """It shares LiteRT's reference kernels, so it can be held to more."""
        reference = copy.copy(embedder)
        reference.engine = TfliteEngine(embedder.path.read_bytes(), 1, str(embedder.size), reference_kernels=True)
        reference.engine.select_output(embedder.output)
        return reference, 0.999

    def run(self, embedder: Embedder, crops: Pixels) -> Outcome:
        engine = embedder.engine
        content = embedder.path.read_bytes()
        assert isinstance(engine, TfliteEngine)
        request = io.BytesIO()
        np.save(request, [embedder.input_tensor(crop[None]) for crop in crops])
        output = list(engine.output_shapes()).index(embedder.output)
        # In a process of its own, because it aborts on what it cannot load.
        program = f"from {__name__} import interpret; interpret()"
        command = [sys.executable, "-c", program, str(embedder.path), str(output)]
        out, log = call(command, what="target=tflite-micro", timeout=self.timeout, stdin=request.getvalue(), hint=_HINT)
        used = re.search(r"Arena allocation total (\d+) bytes", log)
        if used is None:
            raise FaceletError("TFLite Micro did not report its arena")
        needs = footprint(content)
        ops = operators(content)
        slow = [op for op in ops if op not in _FAST]
        memory = {
            # The plan, which the C header has too, holds for facelet's own files. Another's kernels may need more.
            "arena_bytes": max(needs.arena, int(used[1])),
            "flash_bytes": len(content),
            "cmsis_nn_scratch_bytes": needs.scratch["cmsis-nn"],
            "esp_nn_scratch_bytes": needs.scratch["esp-nn"],
        }
        report = TargetReport(
            kind="emulated",
            device="TFLite Micro, host build",
            engine=f"tflite-micro {version('tflite-micro')}",
            memory=memory,
            delegation=Delegation(
                delegate="CMSIS-NN and ESP-NN, by their op lists",
                ops=len(ops),
                delegated=len(ops) - len(slow),
                left=sorted(set(slow)),
            ),
        )
        return Outcome(report, np.stack([engine.real(tensor)[0] for tensor in np.load(io.BytesIO(out))]))


def interpret() -> None:
    """The arguments are the file and its output's position. Tensors come and go over the standard streams."""
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(sys.argv[1], arena_size=_AMPLE_ARENA)
    outputs = []
    for tensor in np.load(io.BytesIO(sys.stdin.buffer.read())):
        interpreter.set_input(tensor, 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(int(sys.argv[2])).copy())
    interpreter.print_allocations()
    reply = io.BytesIO()
    np.save(reply, np.array(outputs))
    sys.stdout.buffer.write(reply.getvalue())
