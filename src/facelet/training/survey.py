"""What a run checks in its data before it starts, and what its weights record of it."""

import sys
from typing import Any

import torch

from facelet.data.datasets import Data, Listing
from facelet.data.faces import Faces
from facelet.evaluation.leaks import benchmark_people, check_held_out, sketch
from facelet.runtime.errors import require
from facelet.runtime.probe import processor, where
from facelet.training.config import TrainConfig


def check_labels(configs: list[TrainConfig], listing: Listing) -> None:
    """Before any photo is aligned."""
    unlabelled = next((dataset.path for dataset in listing.training if dataset.unlabelled), None)
    head = next((each.head.name for each in configs if each.head.name != "none"), None)
    if unlabelled is None or head is None:
        return
    nameless = f"head={head} learns from person labels, and {unlabelled} has photos with none"
    only_unlabelled = not any(dataset.labelled for dataset in listing.training)
    require(
        configs[0].teacher.path,
        f"{nameless}: put them in a folder for each person, or distil with teacher=edgeface_xs"
        + (" head=none" if only_unlabelled else ""),
    )
    require(not only_unlabelled, f"{nameless}: give head=none to learn from the teacher alone")


def find_leaks(data: Data, *, tell: bool) -> dict[str, Any]:
    """What the weights record of their data, so that the figures that it touches can be marked."""
    sets = dict.fromkeys(faces for faces in (data.dev, *(people for _, people in data.further)) if faces)
    given = [faces for faces in sets if faces.parts is not data.faces.parts]  # and not split off by name
    held_out = max((check_held_out(data.faces, faces) for faces in given), default=0.0)
    shared = benchmark_people(data.faces)
    notes = [
        f"{count:,} of these people look like {name}'s: figures on it will be marked" for name, count in shared.items()
    ]
    notes += [f"about {held_out:.0%} of the held-out people look like people who are trained on"] if held_out else []
    if tell and notes:
        print(*notes, sep="\n", file=sys.stderr)
    return {"sketch": sketch(data.faces), "in_benchmarks": shared, "held_out_shared": held_out}


def describe_data(data: Data) -> str:
    faces = data.faces
    labelled = int(faces.labelled.sum())
    kind = "synthetic images" if faces.synthetic else "images"
    parts = [f"{labelled:,} {kind} of {len(faces.people):,} people"] if labelled else []
    if labelled < len(faces):
        parts.append(f"{len(faces) - labelled:,} unlabelled {kind}")
    if data.dev:
        parts.append(f"{len(data.dev.people):,} people held out")
    else:
        parts.append("too few people to hold any out" if labelled else "nobody held out (data.dev=PEOPLE adds checks)")
    if left_out := faces.overlap.get("left_out"):
        parts.append(f"{left_out:,} left out for being in LFW or a test split (data.keep_overlap=true keeps them)")
    return ", ".join(parts)


def describe_run(config: TrainConfig, faces: Faces, device: torch.device, world: int) -> dict[str, Any]:
    hardware = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else where(processor(), torch.get_num_threads())
    )
    data = {
        "name": config.data.name,
        "images": len(faces),
        "people": len(faces.people),
        "unlabelled": int((~faces.labelled).sum()),
        "sha256": faces.fingerprint,
        "lfw_overlap": faces.overlap,
    }
    return {"data": data, "synthetic": faces.synthetic, "hardware": hardware, "processes": world}
