import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from facelet import api
from facelet.device.footprint import footprint
from facelet.device.reports import Delegation, TargetReport, Timing
from facelet.device.targets import Outcome, Target
from facelet.device.targets.adb import parse_delegation, parse_timing
from facelet.export.files import write_file
from facelet.export.fold import fold
from facelet.export.pipeline import describe
from facelet.export.quantize import quantize
from facelet.export.quantized import WeightLimits
from facelet.export.trace import trace
from facelet.export.untrained import untrained
from facelet.runtime import Embedder
from facelet.training.compose import compose
from helpers import ROOT, people_files, write_files


def stored(name="tiny.int8.tflite"):
    result = json.loads(Path("results", f"{name}.json").read_text())
    (report,) = result["targets"].values()
    return report, result["latency"]


def test_local_runs_both_engines(exported, facelet):
    facelet("validate", f"model={exported}/tiny.int8.tflite,{exported}/tiny.int8.onnx", "seconds=0.05")
    for name, engine in (("tiny.int8.tflite", "LiteRT"), ("tiny.int8.onnx", "ONNX Runtime")):
        report, latency = stored(name)
        assert report["agreement"]["identical"] and report["engine"].startswith(engine) and report["threads"] == 1
        assert (
            report["latency"]["p95_ms"] >= report["latency"]["median_ms"] > 0 and report["memory"]["resident_bytes"] > 0
        )
        assert report["delegation"]["delegated"] == report["delegation"]["ops"] and len(latency) == 1


def test_an_untrained_prelu_network_is_one_part(facelet):
    printed = facelet(
        "validate",
        "backbone=mobilefacenet",
        "backbone.activation=prelu",
        "backbone.width=0.25",
        "size=56",
        "seconds=0.05",
    )
    assert "(not trained)" in printed and "slow kernels" not in printed
    assert stored("mobilefacenet_56_prelu.int8.tflite")[0]["delegation"]["parts"] == 1


def test_tflite_micro_and_vela(exported, facelet):
    pytest.importorskip("tflite_micro")
    facelet("validate", f"model={exported}", "target=tflite-micro")
    report, latency = stored()
    assert report["agreement"]["identical"] and not latency
    header = (exported / "c/tiny.h").read_text()
    for kind in ("arena", "cmsis_nn_scratch", "esp_nn_scratch"):
        assert f"TINY_{kind.upper()}_BYTES {report['memory'][f'{kind}_bytes']}\n" in header
    shutil.rmtree("results")
    assert "estimated" in facelet("validate", f"model={exported}", "target=ethos-u")
    report, latency = stored()
    assert report["kind"] == "estimated" and report["cycles"] > 0 and report["delegation"]["left"] == [] and not latency
    assert "int8 files only" in facelet.fails("validate", f"model={exported}/tiny.float.tflite", "target=ethos-u")


def loads_in_tflite_micro(path, arena):
    program = "from tflite_micro.python.tflite_micro import runtime as r; "
    program += f"r.Interpreter.from_file({str(path)!r}, arena_size={arena}).invoke()"
    return subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_the_planned_arena_is_enough_for_each_zoo_model():
    pytest.importorskip("tflite_micro")
    for path in ROOT.glob("zoo/*/*.tflite"):
        assert loads_in_tflite_micro(path, footprint(path.read_bytes()).arena)


def test_a_budget_leads_to_a_trained_file_that_fits(facelet):
    pytest.importorskip("tflite_micro")
    command = facelet("validate", "max_flash=300", "max_arena=100").splitlines()[-1].split()
    assert command[:2] == ["facelet", "train"] and command[-1] == "data.path=PHOTOS"
    facelet("train", *command[2:-1], "data.synthetic=60", "batch=32", "steps=60", "trainer.checks=1", "out=run")
    exported = api.export("run", crops=64, min_cosine=0.9, max_tar_loss=100)
    (report,) = api.validate(exported, target="tflite-micro", out="trained")[0].targets.values()
    assert 260_000 < report.memory["flash_bytes"] <= 300_000 and report.memory["arena_bytes"] <= 100_000
    assert Embedder(exported).metadata.crowding


def test_limits_that_nothing_meets_or_that_do_not_apply(facelet):
    assert "still takes" in facelet.fails("validate", "max_flash=20", "size=56")
    assert "tells the time" in facelet.fails("validate", "max_ms=2", "target=tflite-micro")
    assert "leave out model=" in facelet.fails("validate", "max_ms=2", "model=facelet_xs")


def test_a_time_limit_is_judged_by_the_target():
    """This board takes a millisecond for each 100 KB."""
    found = api.validate(target="test_validate.Board", max_ms=2, size=32, backbone={"depth": 0.2})
    (report,) = found[0].targets.values()
    assert 1.6 < report.estimated_ms <= 2 and "backbone.width=" in found.command


@dataclass
class Board(Target):
    endings = (".int8.tflite",)
    gives_time = True

    def run(self, embedder, crops):
        told = {"kind": "estimated", "device": "Board", "engine": "none", "memory": {}, "delegation": Delegation()}
        return Outcome(TargetReport(**told, estimated_ms=embedder.path.stat().st_size / 1e5), None)


def test_the_espressif_presets_fit_their_sizes_and_load_in_tflite_micro(tmp_path):
    pytest.importorskip("tflite_micro")
    macs = []
    for name, megabytes in {"frmn": 1.2, "mfn56_1x": 1.6, "mfn56_2x": 2.0, "mfn56_3x": 2.4, "mfn56_4x": 3.7}.items():
        config = compose(f"experiment={name}")
        model, crops = untrained(name, config.backbone, config.size)
        graph, path = fold(trace(model.backbone, config.size)), tmp_path / f"{name}.tflite"
        path.write_bytes(
            write_file(
                "tflite",
                graph,
                quantize(graph, crops, {"tflite": WeightLimits()}).formats["tflite"],
                describe(model, graph.macs, {}),
            )
        )
        assert 0.75 <= path.stat().st_size / 1e6 / megabytes <= 1 and (graph.input.size, graph.embedding) == (56, 512)
        arena = footprint(path.read_bytes()).arena
        assert loads_in_tflite_micro(path, arena) and not loads_in_tflite_micro(path, int(0.95 * arena))
        macs.append(graph.macs)
    assert macs[1:] == sorted(set(macs[1:]))


@pytest.mark.skipif(not (ROOT / "build/arm64/site").exists(), reason="needs `make arm`")
def test_arm_kernels_agree_and_report_no_time(exported, facelet):
    facelet("validate", f"model={exported}/tiny.int8.tflite", "target=qemu", f"sysroot={ROOT}/build/arm64")
    report, latency = stored()
    assert report["architecture"] == "aarch64" and "latency" not in report and not latency


@pytest.fixture
def port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


@pytest.fixture
def board(tmp_path, port):
    """A real sshd on loopback. Gives the arguments that reach it."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd or not shutil.which("ssh") or (os.geteuid() == 0 and not Path("/run/sshd").exists()):
        pytest.skip("needs OpenSSH's server and client")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    server = f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\n"
    server += f"AuthorizedKeysFile {tmp_path}/user.pub\nStrictModes no\nPidFile none\nUsePAM no\n"
    client = f"IdentityFile {tmp_path}/user\nUserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking accept-new\n"
    python = f'#!/bin/sh\necho "Welcome to the board"\nPYTHONPATH={ROOT}/src exec {sys.executable} "$@"\n'
    write_files(tmp_path, {"server": server, "client": client, "my python": python, "hung": "#!/bin/sh\nsleep 8\n"})
    for script in ("my python", "hung"):
        (tmp_path / script).chmod(0o700)
    with subprocess.Popen([sshd, "-D", "-f", tmp_path / "server"]) as process:
        for _ in range(100):
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield [
            "target=ssh",
            f"host={getpass.getuser()}@127.0.0.1",
            f"port={port}",
            f"ssh_config={tmp_path}/client",
            f"python={tmp_path}/my python",
            "seconds=0.05",
        ]
        process.terminate()


def test_ssh_scores_a_suite_and_loopback_is_not_a_device(exported, board, tmp_path, facelet):
    model, photos = f"model={exported}/tiny.int8.tflite", write_files(tmp_path / "photos", people_files(pictures=4))
    assert "not recorded as a device's" in facelet("validate", model, *board, f"suite={photos}")
    report, latency = stored()
    assert report["kind"] == "loopback" and report["agreement"]["identical"] and "latency" not in report and not latency
    facelet("evaluate", model, f"suite={photos}", "seconds=0")
    assert (
        report["suites"]["photos"]["eer"]
        == json.loads(Path("results/tiny.int8.tflite.json").read_text())["suites"]["photos"]["eer"]
    )
    assert "no answer within timeout=1 " in facelet.fails(
        "validate", model, *board, f"python={tmp_path}/hung", "timeout=1"
    )
    assert "target=ssh failed" in facelet.fails("validate", model, *board, "python=no-python; touch ran")


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs ssh")
def test_a_board_that_is_off(exported, port, facelet):
    assert "refused" in facelet.fails(
        "validate", f"model={exported}", "target=ssh", "host=127.0.0.1", f"port={port}", f"ssh_config={os.devnull}"
    )


@pytest.fixture
def phone(tmp_path, monkeypatch, exported):
    write_files(
        tmp_path,
        {
            "bin/adb": f'#!/bin/sh\nexec {sys.executable} {Path(__file__).parent}/fake_adb.py "$@"\n',
            "benchmark_model": "",
        },
    )
    (tmp_path / "bin/adb").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PHONE", str(tmp_path / "phone"))
    return ["validate", f"model={exported}/tiny.int8.tflite", "target=adb", "benchmark=benchmark_model"]


def test_adb_with_a_stand_in(phone, facelet):
    facelet(*phone, "delegate=gpu")
    report, latency = stored()
    assert report["agreement"]["identical"] and report["delegation"]["delegated"] == 20
    assert (latency["Stand-in, gpu and CPU, 1 thread"]["median_ms"], report["memory"]["resident_bytes"]) == (
        2.01,
        4.25 * 2**20,
    )
    assert not list(Path("phone/data/local/tmp").iterdir())


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("constant", "same output for every input"),
        ("wrong", "wrong outputs"),
        ("hung", "no answer within"),
        ("unplugged", "no devices"),
        ("new tool", "not that of litert/tools"),
        ("no adb", "needs adb"),
    ],
)
def test_a_faulty_phone_fails_clearly(phone, facelet, monkeypatch, fault, said):
    monkeypatch.setenv("FAULT", fault)
    if fault == "no adb":
        Path("bin/adb").unlink()
    assert said in facelet.fails(*phone, *["timeout=3"] * (fault == "hung"))
    assert not Path("results").exists()


@pytest.mark.parametrize("delegate", ["gpu", "nnapi", "/vendor/lib/npu.so"])
def test_the_cpus_time_is_not_recorded_as_a_delegates(phone, facelet, monkeypatch, delegate):
    monkeypatch.setenv("FAULT", "no delegate")
    said = facelet.fails(*phone, f"delegate={delegate}")
    assert "took no op" in said and "Could not load" in said and not Path("results").exists()


def test_an_old_benchmark_log_gives_no_median():
    log = (
        "count=1 curr=2500000\n\ncount=50 first=1 curr=1 min=1 max=1 avg=1.2e+06 std=3\n"
        "the graph will be partially executed by the delegate"
    )
    assert (parse_timing(log), parse_delegation(log)) == (Timing(mean_ms=1200, runs=50), Delegation(share="partially"))
