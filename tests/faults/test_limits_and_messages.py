"""Limits refuse early, and messages are true."""

import os
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import httpx
import numpy as np
import pytest
from inputs import OWN, drawn_people, stored
from PIL import Image

from facelet.device.process import call
from facelet.runtime import FaceletError
from facelet.runtime.images import decode
from helpers import QUICK, encoded, needs_detector, real, write_files

TOKEN = "a token of some length"
CAP = 4 * 2**30


@pytest.fixture
def server():
    needs_detector()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    command = [sys.executable, "-m", "facelet", "serve", "--gallery", "people.db", "--port", str(port)]
    with (
        open("log", "w") as log,
        subprocess.Popen(command, env=os.environ | {"FACELET_TOKEN": TOKEN}, stderr=log) as process,
    ):
        try:
            while "running on" not in Path("log").read_text() and process.poll() is None:
                time.sleep(0.1)
            yield httpx.Client(
                base_url=f"http://127.0.0.1:{port}",
                trust_env=False,
                timeout=60,
                headers={"Authorization": f"Bearer {TOKEN}"},
            )
        finally:
            process.kill()


def test_idle_connections_keep_nobody_out(server):
    idle = [socket.create_connection(("127.0.0.1", server.base_url.port)) for _ in range(300)]
    assert server.post("/identify", content=encoded(np.zeros((50, 50, 3), "u1"))).status_code == 200
    assert idle[0].recv(1) == b""  # it was closed to make room
    for connection in idle:
        connection.close()


def test_the_server_refuses_a_vast_picture_and_bears_a_client_that_leaves(server):
    with socket.create_connection(("127.0.0.1", server.base_url.port)) as leaving:
        head = f"POST /identify HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 99\r\n\r\n"
        leaving.sendall(f"{head}half".encode())
        time.sleep(0.2)
    reply = server.post("/identify", content=encoded(Image.new("1", (12000, 12000))))
    assert reply.status_code == 422 and "megapixels" in reply.text and "Traceback" not in Path("log").read_text()


def test_too_many_photos_are_refused_before_any_is_prepared(facelet, monkeypatch):
    monkeypatch.setenv("FACELET_CACHE", "cache")
    with zipfile.ZipFile("many.zip", "w") as archive:
        for n in range(100_100):
            archive.writestr(f"{n % 1000}/{n}.png", b"")
    assert "limit for a suite" in facelet.fails("evaluate", "model=facelet_xs", "suite=many.zip")
    assert not Path("cache/packs").exists()


def test_a_vast_list_is_refused_unread(apart):
    with open("vast.csv", "wb") as file:
        file.truncate(6 * 10**9)
    done = apart("inspect", "vast.csv", AS=CAP)
    assert done.returncode == 1 and "over the limit" in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        ("evaluate", "model=facelet_xs", "suite=", "threads=100000"),
        ("train", *QUICK, "steps=1", "trainer.threads=100000"),
    ],
)
def test_too_many_threads_are_refused(apart, command):
    done = apart(*command, AS=4 * CAP)
    assert done.returncode == 1 and "256" in done.stderr


def test_an_exported_file_is_not_called_damaged(exported, facelet):
    assert "exported file" in facelet.fails("export", f"checkpoint={exported}/tiny.int8.tflite")


@pytest.fixture
def own_run(facelet, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    Path("mine.py").write_text(OWN.format(pixels="x", width=8))
    facelet("train", *QUICK[4:], "backbone.name=mine:net", "steps=2", "out=run")


def test_changed_layers_are_named(own_run, facelet):
    Path("mine.py").write_text(OWN.format(pixels="x", width=4))
    del sys.modules["mine"]
    said = facelet.fails("export", "checkpoint=run", "backbone=mine:net")
    assert "1.weight is (8, 3, 7, 7) in the file, and (4, 3, 7, 7) in the code" in said


@pytest.mark.parametrize("use", [("init=run", *QUICK[5:]), ("teacher.path=run", *QUICK)])
def test_the_advice_for_a_backbone_of_your_own_works(own_run, facelet, use):
    advice = facelet.fails("train", *use, "steps=1", "out=next").split()[-1]
    facelet("train", *use, "steps=1", "out=next", advice)


def test_validate_takes_what_it_asks_for_and_lists(foreign, facelet):
    assert "mean" in facelet.fails("validate", "model=theirs.onnx", "seconds=0.02")
    facelet("validate", "model=theirs.onnx", "seconds=0.02", "mean=10", "std=2")
    assert stored()[0]["model"]["preprocessing"] == {"mean": [10], "std": [2], "bgr": False}
    real("FACELET_MODELS", "edgeface_xxs.onnx")
    assert "edgeface_xxs" in facelet("validate", "model=edgeface_xxs", "seconds=0.02")


def test_a_failed_gate_advises_what_has_not_been_tried(trained_run, facelet):
    def advice(*settings):
        return facelet.fails("export", f"checkpoint={trained_run}", "min_cosine=0.999999", "out=out", *settings)

    few, others = drawn_people("few", range(700, 710)), drawn_people("others", range(900, 910), name="q{}")
    write_files(
        Path("grey"),
        {
            f"{n}.png": encoded(Image.fromarray(decode(path.read_bytes())).convert("L"))
            for n, path in enumerate(few.glob("*/*"))
        },
    )
    assert "only 40 photos" in advice("data=few", f"dev={others}", "crops=4096")
    assert "some in colour" in advice("data=grey", f"dev={others}")
    assert "Try crops=4096 finetune=400" in advice("crops=16")


def test_a_tools_error_keeps_its_cause():
    tool = [sys.executable, "-c", "import sys; sys.exit('no such op: PRELU\\nfailed to load\\ngiving up')"]
    with pytest.raises(FaceletError, match=r"^[^\n]*no such op: PRELU[^\n]*giving up$"):
        call(tool, what="it", timeout=60)


def test_debugging_shows_the_traceback():
    command, settings = (
        [sys.executable, "-m", "facelet", "verify", "a", "b", "--model", "none"],
        os.environ | {"FACELET_DEBUG": "1"},
    )
    assert "Traceback" in subprocess.run(command, env=settings, capture_output=True, text=True).stderr
