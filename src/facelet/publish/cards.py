"""A zoo model's card."""

import json
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template

from facelet.evaluation.formats import Table, as_markdown, markdown
from facelet.evaluation.leaks import stages
from facelet.evaluation.results import Result
from facelet.export.records import Report
from facelet.report.tables import accuracy_table, protocol_tables, targets_table
from facelet.runtime.embedder import Embedder


def _held_out_table(report: Report) -> Table:
    rows = []
    for name, file in report["files"].items():
        if tar := file.get("tar"):
            loss = f"{tar['loss']:.2f} ({tar['loss_low']:.2f} to {tar['loss_high']:.2f})"
            threshold = next(each["cosine"] for each in file["thresholds"] if each["far"] == tar["far"])
            rows.append([name, f"{file['mean_cosine']:.4f}", f"{tar['file']:.2f}", loss, f"{threshold:.3f}"])
    return Table(
        "", ["File", "Cosine to float", "TAR at FAR 1e-4", "Points lost to int8 (95%)", "Plain threshold"], rows
    )


def _stage_row(stage: dict[str, Any]) -> dict[str, str]:
    start = "The stage before" if "init" in stage else "ImageNet" if stage["imagenet"] else "Random"
    start = next((f"{stage[how]}, {how}" for how in ("pruned", "grown") if how in stage), start)
    teacher = stage["teacher"]
    processes = f"{stage['processes']} x " if stage["processes"] > 1 else ""
    maps = [word for key, word in (("whitened", "whitened"), ("aligned_with", "aligned")) if key in stage]
    row = {
        "Starts from": start,
        "Data": stage["data"]["name"],
        "Teacher": ("online" if teacher["online"] else "cached") + (", with contrast" * bool(teacher.get("contrast"))),
        "M images": f"{stage['images_seen'] / 1e6:.1f}",
        "Minutes": f"{stage['minutes']:.0f}",
        "On": processes + stage["hardware"].replace("1 threads", "1 thread"),
        "Models in the run": str(stage["students"]),
    }
    return row | ({"Embedding then": " and ".join(maps)} if maps else {})


def card(folder: Path, results: list[Result]) -> str:
    """`results` are `labelled`."""
    metadata = Embedder(folder / f"{folder.name}.int8.onnx").metadata
    assert metadata
    own = [result for result in results if result.model.weights == metadata.weights]
    onnx = [result for result in own if result.model.kind == "int8.onnx"]
    history = stages(metadata.source["training"])
    template = Template(
        Path(__file__).with_name("card.md.jinja").read_text(), undefined=StrictUndefined, keep_trailing_newline=True
    )
    return template.render(
        vars(metadata) | metadata.source | {"backbone": metadata.source["backbone"]["name"]},
        stages=markdown(Table.of("", list(map(_stage_row, history)))),
        diverse=any(stage["data"]["name"] == "celeba_diverse" for stage in history),
        labels=any(stage["teacher"].get("contrast") for stage in history),
        accuracy=markdown(accuracy_table(own)),
        strangers=as_markdown(protocol_tables(onnx, "strangers") + protocol_tables(onnx, "disguised")).strip(),
        held_out=markdown(_held_out_table(json.loads((folder / "export.json").read_bytes()))),
        targets=as_markdown(
            [*protocol_tables(own, "pose"), *protocol_tables(own, "distance"), targets_table(own)]
        ).strip(),
    )
