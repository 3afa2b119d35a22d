"""Stands in for `adb` and a phone: files go to a folder, and `benchmark_model` is LiteRT with a made-up log."""

import os
import shlex
import shutil
import sys
import time
from pathlib import Path

LOG = """INFO: Created TensorFlow Lite XNNPACK delegate for CPU.
VERBOSE: Replacing 20 out of 21 node(s) with delegate (TfLiteXNNPackDelegate) node, yielding 2 partitions for the graph.
INFO: count=9 first=9000 curr=8000 min=7000 max=9000 avg=8000 std=10
INFO: count=500 first=2100 curr=2000 min=1900 max=3000 avg=2050.5 std=90 p5=1950 median=2010 p95=2400
INFO: Inference timings in us: Init: 5000, First inference: 9000, Warmup (avg): 8000, Inference (avg): 2050.5
INFO: Memory footprint delta from the start of the tool (MB): init=3.5 overall=4.25"""


def on_phone(path):
    return Path(os.environ["PHONE"], path.lstrip("/"))


def benchmark(flags, fault):
    if fault == "new tool":
        print("WARN: Unconsumed cmdline flags: --use_xnnpack=true")
    if "--output_filepath" in flags:
        import numpy as np
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(on_phone(flags["--graph"])))
        interpreter.allocate_tensors()
        (given,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
        name, path = flags["--input_layer_value_files"].split(":")
        assert name == flags["--input_layer"] == given["name"]
        interpreter.set_tensor(given["index"], np.fromfile(on_phone(path), given["dtype"]).reshape(given["shape"]))
        interpreter.invoke()
        values = interpreter.get_tensor(output["index"])
        {"constant": values * 0, "wrong": values[:, ::-1]}.get(fault, values).tofile(
            on_phone(flags["--output_filepath"])
        )
    if "--use_gpu" in flags and fault != "no delegate":
        print(LOG.replace("TfLiteXNNPackDelegate", "TfLiteGpuDelegateV2"))
    else:
        print("ERROR: Could not load the delegate" if fault == "no delegate" else "", LOG, sep="\n")


def main(verb, *arguments):
    fault = os.environ.get("FAULT")
    if fault == "unplugged":
        sys.exit("adb: no devices/emulators found")
    if verb == "push":
        shutil.copy(arguments[0], on_phone(arguments[1]))
    elif verb == "pull":
        shutil.copy(on_phone(arguments[0]), arguments[1])
    else:
        program, *words = shlex.split(arguments[0])
        if program == "getprop":
            print("* daemon not running; starting now at tcp:5037\n* daemon started successfully", file=sys.stderr)
            print("Stand-in")
        elif program == "mkdir":
            on_phone(words[-1]).mkdir(parents=True)
        elif program == "rm":
            shutil.rmtree(on_phone(words[-1]))
        elif program.endswith("/benchmark_model"):
            time.sleep(600 * (fault == "hung"))
            benchmark(dict(word.split("=", 1) for word in words), fault)


if __name__ == "__main__":
    main(*sys.argv[1:])
