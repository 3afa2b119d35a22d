import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

from facelet.data.datasets import load_data
from facelet.evaluation.metrics import all_pairs
from facelet.models.inference import raw_embeddings
from facelet.models.weights import load_trained, read_checkpoint
from facelet.runtime import FaceletError
from facelet.runtime.embedder import unit
from facelet.training.compose import compose
from facelet.training.run import train
from helpers import QUICK, ROOT, TINY, people_files, write_files
from training.stops import At, assert_same_run, metrics, state, stop

STEADY = [*QUICK, "steps=16", "trainer.log_steps=2", "trainer.save_minutes=0"]


@pytest.mark.parametrize(
    "recipe", ["head=adaface head.sample=0.5 batch=4", "head=triplet optim=sgd trainer.workers=2", "optim=adamw"]
)
def test_a_stop_in_mid_epoch_resumes_to_the_same_weights(recipe):
    train(compose(*STEADY, *recipe.split(), "trainer.workers=0", "out=whole"))
    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*STEADY, *recipe.split(), "out=broken"), callbacks=[At(3, stop)])
    assert read_checkpoint(Path("broken/last.ckpt"))["clock"]["step"] == 2  # while the margin still grows
    train(compose(*STEADY, *recipe.split(), "out=broken"))
    assert_same_run("whole", "broken")


def test_a_kill_during_a_save_leaves_the_last_good_checkpoint():
    program = """
import os, signal, sys, torch
from facelet.cli import run
save = torch.save
def dying(checkpoint, file):
    save(checkpoint, file)
    if checkpoint["clock"]["step"] == 8:
        file.truncate(1000)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = dying
run("train")
"""
    assert subprocess.run([sys.executable, "-c", program, *STEADY, "out=killed"]).returncode == -signal.SIGKILL
    assert read_checkpoint(Path("killed/last.ckpt"))["clock"]["step"] == 6
    for out in ("killed", "whole"):
        train(compose(*STEADY, f"out={out}"))
    assert_same_run("whole", "killed")
    assert not list(Path("killed").glob(".partial*"))


def test_another_recipe_or_other_labels_do_not_resume(tmp_path, facelet):
    photos = write_files(tmp_path / "photos", people_files())
    command = ("train", *TINY, f"data.path={photos}", "steps=2", "batch=4", "out=run")
    facelet(*command)
    assert "optim.lr was 0.01" in facelet.fails(*command, "optim.lr=0.1")
    Path("run/weights.safetensors").unlink()
    facelet(*command)  # it is finished, and only writes the weights again
    (photos / "ann/0.png").rename(photos / "bo/9.png")
    assert "the data has changed" in facelet.fails(*command)
    assert load_trained("run/weights.safetensors").training["images_seen"] == 8


def test_one_bad_gradient_is_skipped_and_many_end_the_run():
    def poison(times):
        left = [times]

        def hook(gradient):
            left[0] -= 1
            return gradient * torch.nan if left[0] >= 0 else gradient

        return At(4, lambda training: training.students[0].head.centres.register_hook(hook))

    assert load_trained(train(compose(*STEADY, "out=once"), callbacks=[poison(1)])).training["finished"]
    with pytest.raises(FaceletError, match="diverged"):
        train(compose(*STEADY, "out=often"), callbacks=[poison(99)])
    assert read_checkpoint(Path("often/last.ckpt"))["clock"]["step"] == 4
    assert all(tensor.isfinite().all() for out in ("once", "often") for tensor in state(out).values())


def test_a_collapse_is_named():
    def flatten(training):
        last = training.students[0].backbone[-1][-2].norm
        last.weight.data.zero_()
        last.bias.data.fill_(10)

    with pytest.raises(FaceletError, match="collapsed"):
        train(compose(*STEADY, "head=triplet", "out=run"), callbacks=[At(4, flatten)])
    assert {"active", "spread"} <= set(Path("run/metrics.csv").read_text().splitlines()[0].split(","))


class RanksAgree(Callback):
    """Stops the run after noting each rank's weights and batch."""

    def on_train_batch_start(self, trainer, training, batch, _):
        if training.clock.step == 5:
            weights = [parameter.detach() for parameter in training.students[0].backbone.parameters()]
            torch.save((weights, batch["labels"]), f"rank{trainer.global_rank}.pt")
            trainer.strategy.barrier()
            stop(training)


def test_two_ranks_train_one_model_that_one_process_resumes():
    recipe = [*STEADY, "head=triplet", "batch=8", "out=run"]
    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*recipe, "trainer.devices=2"), callbacks=[RanksAgree()])
    (first, first_labels), (second, second_labels) = (torch.load(f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not set(first_labels.tolist()) & set(second_labels.tolist())
    assert load_trained(train(compose(*recipe))).training["images_seen"] == (4 * 2 + 12) * 8


def test_a_run_in_epochs_sees_them_all_when_it_resumes_on_more_ranks():
    recipe = [*QUICK, "epochs=4", "trainer.log_steps=2", "trainer.save_minutes=0", "out=run"]
    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*recipe), callbacks=[At(18, stop)])
    training = load_trained(train(compose(*recipe, "trainer.devices=2"))).training
    assert (training["images_seen"], training["finished"]) == (4 * 160, True)
    assert float(metrics("run")[-1]["lr"]) == pytest.approx(0.01 * 32 / 640)  # it annealed to the end


def test_torchrun_with_a_time_budget_verifies_as_one_process_would():
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={20000 + os.getpid() % 9999}",
    ]
    subprocess.run([*launcher, ROOT / "train.py", *QUICK, "minutes=0.05"], check=True, timeout=300)
    (folder,) = Path("runs").iterdir()
    trained, (_, dev) = load_trained(folder), load_data(compose(*QUICK).data)
    scores = all_pairs(unit(raw_embeddings(trained.backbone, 56, dev.take(np.arange(len(dev))))), dev.labels)
    *_, last = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    assert trained.training["processes"] == 2 and trained.training["finished"]
    assert float(last["held_out_eer"]) == pytest.approx(scores.equal_error(), abs=1e-4)


def test_a_sweep_of_ddp_jobs_finishes(facelet):
    facelet("train", "-m", *QUICK, "steps=2", "trainer.devices=2", "head=cosface,softmax", "out=sweep")
    trained = [load_trained(f"sweep/{job}").training for job in range(2)]
    assert [(each["head"], each["processes"]) for each in trained] == [("cosface", 2), ("softmax", 2)]


def test_a_sweep_runs_through_submitit(facelet):
    """With its local executor. The SLURM config is composed, but no cluster is at hand."""
    pytest.importorskip("submitit")
    assert "gpus_per_node: 1" in facelet("train", "hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher")
    facelet("train", "-m", "hydra/launcher=submitit_local", *QUICK, "steps=2", "seed=3", "out=sweep")
    assert load_trained("sweep/0").training["finished"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need a main guard")
def test_workers_do_not_run_an_unguarded_script_again():
    lines = [
        "from facelet.training.compose import compose",
        "from facelet.training.run import train",
        "print('began', flush=True)",
        f"train(compose(*{QUICK}, 'steps=2', 'trainer.workers=1', 'out=run'))",
    ]
    Path("script.py").write_text("\n".join(lines))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "began\n"), done.stderr
