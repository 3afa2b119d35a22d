import os
import subprocess
import sys

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side
os.environ["HF_HUB_OFFLINE"] = "1"

import onnx
import pytest
from hypothesis import settings

from facelet.cli import run
from helpers import QUICK

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Long tests go first, so that no worker ends on them while the others wait."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["FACELET_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("FACELET_DATA", "FACELET_MODELS", "FACELET_SAMPLES"):
        if name in os.environ:
            os.environ[name] = os.path.abspath(os.environ[name])


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["facelet"])


@pytest.fixture
def facelet(capsys):
    """Run a command in this process and return what it printed. `facelet.fails` returns its one-line error."""

    def succeeds(command, *arguments):
        capsys.readouterr()
        try:
            run(command, list(map(str, arguments)))
        except SystemExit as stop:
            assert not stop.code, stop.code
        return capsys.readouterr().out

    def fails(command, *arguments):
        with pytest.raises(SystemExit) as stop:
            run(command, list(map(str, arguments)))
        assert str(stop.value.code).startswith("error: ") and "\n" not in stop.value.code
        return stop.value.code

    succeeds.fails = fails
    return succeeds


@pytest.fixture
def foreign(exported):
    """A third party's file: the tiny model without its metadata."""
    model = onnx.load(exported / "tiny.float.onnx")
    model.ClearField("metadata_props")
    onnx.save(model, "theirs.onnx")
    return model


@pytest.fixture
def apart():
    """Run a command in a process of its own, under resource limits such as `FSIZE=1000`."""

    def run(*arguments, **limits):
        setting = "".join(f"resource.setrlimit(resource.RLIMIT_{name}, ({n}, {n})); " for name, n in limits.items())
        program = f"import resource; {setting}from facelet.cli import main; main()"
        done = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, _own_cache):
    from facelet.training.compose import compose
    from facelet.training.run import train

    out = tmp_path_factory.mktemp("run")
    return train(compose(*QUICK, "data.synthetic=60", "batch=32", "steps=60", "name=tiny", f"out={out}"))


@pytest.fixture(scope="session")
def exported(trained_run, tmp_path_factory):
    from facelet.api import export

    return export(trained_run, out=tmp_path_factory.mktemp("export"), crops=128).folder
