"""The zoo's training step, with its online teacher, beside plain distillation."""

import tempfile
from pathlib import Path
from typing import Any

from facelet.bench.train import in_fresh_process, time_steps
from facelet.data.synthetic import write_faces
from facelet.publish.budget import FACELETNETS, NEEDS_GPU, plan
from facelet.runtime.assets import EDGEFACE_XS
from facelet.runtime.errors import FaceletError
from facelet.training.config import TrainerConfig
from facelet.training.hardware import choose_hardware

BASELINE = "a run for each model, the teacher on every image, and fp32 on a CPU"


def bench_zoo_step(scale: float) -> dict[str, Any]:
    """Images a second that each model learns from, as `python -m facelet.publish train` runs them."""
    try:
        EDGEFACE_XS.path()
    except FaceletError as error:
        return {"not timed": str(error)}
    gpu = choose_hardware(TrainerConfig()).gpu
    steps = max(2, round((40 if gpu else 12) * min(1, scale)))
    plainly = ["teacher.views=1", *([] if gpu else ["trainer.precision=fp32"])]
    with tempfile.TemporaryDirectory() as scratch:
        photos = Path(scratch, "drawn.zip")
        write_faces(photos, range(max(8, round(60 * scale))), 10)
        # Compiling would take minutes for each run. `turned` changes which faces are drawn, and not the step.
        common = [f"data.path='{photos}'", "data.dev=null", "data.held_out=0", "turned=0"]
        common += ["trainer.checks=1", "trainer.compile=false"]

        def seconds_an_image(names: tuple[str, ...], settings: list[str]) -> float:
            out = Path(tempfile.mkdtemp(dir=scratch))
            ((lead, companions),) = plan(names, 60, out, None, common + settings)
            return in_fresh_process(time_steps, lead, steps, companions)["step"] / lead.batch

        models = tuple(name for name in FACELETNETS if gpu or name != NEEDS_GPU)
        plain = {name: seconds_an_image((name,), plainly) for name in models}
        report: dict[str, Any] = {"baseline": BASELINE}
        for names in (models[:1], models):
            ours = seconds_an_image(names, [])
            baseline = sum(plain[name] for name in names)
            report[" + ".join(names)] = {
                "images_per_second": round(1 / ours, 1),
                "baseline_images_per_second": round(1 / baseline, 1),
                "speedup": round(baseline / ours, 2),
            }
    return report
