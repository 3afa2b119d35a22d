"""docs/extending.md, as a user would follow it."""

import re
import shlex
from pathlib import Path

import pytest

from facelet.api import train
from facelet.evaluation.protocols import PROTOCOLS
from facelet.models.weights import load_trained
from helpers import ROOT, write_files

PAGE = (ROOT / "docs/extending.md").read_text()
EXAMPLES = {
    name: (code, commands)
    for code, name, commands in re.findall(r"```python\n(# (\w+)\.py.*?)```\s*```sh\n(.*?)```", PAGE, re.S)
}
EVIDENCE = {
    "my_backbone": ("exports/*/c/*.h", "_SIZE 56"),
    "my_head": ("runs/*/config.yaml", "shift: 0.1"),
    "my_loss": ("runs/*/metrics.csv", ",uniform,"),
    "my_sampler": ("runs/*/config.yaml", "my_sampler.Balanced"),
    "my_protocol": ("report/report.html", 'alt="Retrieval, plotted"'),
    "my_target": ("results/*.float.onnx.json", "OpenCV"),
}


@pytest.fixture
def installed(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(
        write_files(tmp_path / "code", {f"{name}.py": each[0] for name, each in EXAMPLES.items()})
    )
    yield
    PROTOCOLS.pop("my_protocol.Retrieval", None)


@pytest.mark.parametrize("name", EVIDENCE)
def test_an_example_is_short_and_runs(name, facelet, installed):
    code, commands = EXAMPLES[name]
    assert len(code.splitlines()) < 50
    for line in commands.splitlines():
        PROTOCOLS.pop("my_protocol.Retrieval", None)  # as in a new process
        if line.startswith("facelet table"):
            assert "name it with protocol=my_protocol.Retrieval" in facelet.fails("table")
        words = shlex.split(line)[1:]
        facelet(*words, *["data.synthetic=60", "trainer.checks=1"] * (words[0] == "train"))
    pattern, text = EVIDENCE[name]
    assert text in next(Path().glob(pattern)).read_text()


def test_own_keys_come_from_a_config_and_are_checked(facelet, installed):
    write_files(Path("mine"), {"backbone/wide.yaml": "_target_: my_backbone.plain\nchannels: 40\nembedding: 16\n"})
    keys = {"size": 32, "data": {"synthetic": 4}, "batch": 4, "steps": 1}
    run = train(config_dir="mine", backbone={"name": "wide", "blocks": 1, "channels": 16}, **keys)
    assert load_trained(run, custom="my_backbone.plain").backbone[0].layer.conv.out_channels == 16
    said = facelet.fails("train", "--config-dir", "mine", "backbone=wide", "+backbone.chanels=8", "data=synthetic")
    assert "does not take these settings" in said and "chanels" in said
