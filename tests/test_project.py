import ast
import itertools
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from facelet.cli import COMMANDS
from helpers import ROOT

SOURCE = ROOT / "src" / "facelet"
MAY_IMPORT = {
    "runtime": set(),
    "data": {"runtime"},
    "models": {"runtime"},
    "device": {"runtime", "data"},
    "evaluation": {"runtime", "data", "models", "device"},
    "report": {"runtime", "device", "evaluation"},
    "training": {"runtime", "data", "models", "evaluation"},
    "export": {"runtime", "data", "models", "evaluation", "device"},
    "api": {"runtime", "data", "models", "device", "evaluation", "report", "training", "export"},
}


def imports(package):
    for path in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    ours = {name.split(".")[1] for name in imports(package) if name.startswith("facelet.")}
    assert ours - {package} <= MAY_IMPORT[package]


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = [*project["dependencies"], *itertools.chain(*project["optional-dependencies"].values())]
    declared, providers = {canonicalize_name(Requirement(each).name) for each in listed}, packages_distributions()
    for name in {name.partition(".")[0] for name in imports("")} - sys.stdlib_module_names - {"facelet"}:
        assert declared & set(map(canonicalize_name, providers.get(name, [name]))), name


def test_nothing_imports_tensorflow():
    assert not [name for name in imports("") if name.startswith("tensorflow")]


def test_runtime_runs_without_the_training_stack(exported):
    blocked = [
        "torch",
        "tensorflow",
        "hydra",
        "omegaconf",
        "lightning",
        "onnx",
        "joblib",
        "safetensors",
        "filelock",
        "psutil",
    ]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({blocked}))
import numpy as np
from facelet.runtime import Embedder
for path in sys.argv[1:]:
    print(Embedder(path).embed(np.zeros((2, 112, 112, 3), np.uint8)).shape)
"""
    files = sorted(exported.glob("*.int8.*"))
    done = subprocess.run([sys.executable, "-c", program, *files], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(2, 32)\n" * 2, "")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(facelet, command):
    assert len(facelet(command, "--help").splitlines()) > 3


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("zoo/*/README.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page} links to {target}"


def test_every_anchor_in_the_docs_is_a_heading():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("zoo/*/README.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], page
