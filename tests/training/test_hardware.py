import os
import subprocess
import sys

import pytest
import torch

from facelet.models.weights import load_trained, read_checkpoint
from facelet.runtime import FaceletError
from facelet.training import hardware, launch
from facelet.training.compose import compose
from facelet.training.config import TrainerConfig
from facelet.training.hardware import choose_hardware
from facelet.training.run import train
from helpers import QUICK, ROOT
from training.stops import At, assert_same_run, metrics, stop


@pytest.fixture
def pretend(monkeypatch):
    """A machine with this GPU, by compute capability, and these CPU flags."""

    def machine(capability=None, flags=(), driver=True):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(hardware, "cpu_flags", lambda: set(flags))
        monkeypatch.setattr(hardware, "_has_nvidia_gpu", lambda: capability is not None)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None and driver)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])

    return machine


@pytest.mark.parametrize(
    ("machine", "gpu", "precision"),
    [
        ({"flags": ["avx2", "avx512_vnni"]}, False, "fp32"),
        ({"flags": ["avx512_bf16"]}, False, "bf16"),
        ({"capability": (7, 5)}, True, "fp16"),
        ({"capability": (8, 6)}, True, "bf16"),
    ],
)
def test_the_precision_follows_the_device(pretend, machine, gpu, precision):
    pretend(**machine)
    assert choose_hardware(TrainerConfig()) == hardware.Hardware(gpu, precision)


@pytest.mark.parametrize(
    ("machine", "said"),
    [({"capability": (7, 0)}, "no kernels below 7.5"), ({"capability": (8, 0), "driver": False}, "driver")],
)
def test_a_gpu_that_cannot_be_used_is_not_passed_over_in_silence(pretend, machine, said):
    pretend(**machine)
    assert said in choose_hardware(TrainerConfig()).describe(torch.device("cpu"), 1)
    with pytest.raises(FaceletError, match=said):
        choose_hardware(TrainerConfig(accelerator="gpu"))


def test_compiling_needs_pythons_headers(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr(hardware.sysconfig, "get_path", lambda _: tmp_path)
    assert not hardware.can_compile()
    (tmp_path / "Python.h").touch()
    assert hardware.can_compile()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32_and_resumes(capsys, precision):
    """A CPU without these types emulates them."""
    recipe = [*QUICK, "head=softmax", "batch=8", "steps=12", "trainer.log_steps=4", "trainer.save_minutes=0"]
    half = [*recipe, f"trainer.precision={precision}", "optim.lr=0.001"]
    train(compose(*half, "out=whole"))
    assert f" in {precision}" in capsys.readouterr().err.splitlines()[0]
    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*half, "out=broken"), callbacks=[At(9, stop)])
    train(compose(*half, "out=broken"))
    assert_same_run("whole", "broken")
    train(compose(*half, "trainer.precision=fp32", "out=exact"))
    losses = [float(metrics(out)[-1]["loss"]) for out in ("whole", "exact")]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.02)


def test_the_loss_scale_comes_down_until_gradients_fit():
    def overflow(training):
        training.students[0].scaler.load_state_dict(torch.GradScaler("cpu", 2.0**24).state_dict())

    recipe = [*QUICK, "trainer.precision=fp16", "batch=8", "steps=30", "trainer.log_steps=2", "out=run"]
    train(compose(*recipe), callbacks=[At(0, overflow)])
    assert (metrics("run")[0]["skipped"], metrics("run")[-1]["skipped"]) == ("1.0", "0.0")
    assert 1 < read_checkpoint(compose(*recipe).folder / "last.ckpt")["models"][0]["scaler"]["scale"] < 2**22


def test_the_heads_gradient_does_not_shrink_the_backbones():
    def enlarge(training):
        training.students[0].head.centres.register_hook(lambda gradient: 1e4 * gradient)

    train(compose(*QUICK, "optim=sgd", "steps=1", "out=plain"))
    train(compose(*QUICK, "optim=sgd", "steps=1", "out=large"), callbacks=[At(0, enlarge)])
    torch.testing.assert_close(*(load_trained(out).backbone.state_dict() for out in ("plain", "large")), rtol=0, atol=0)


def srun(tasks, **more):
    """What `srun -n TASKS` sets on one node."""
    variables = {"NTASKS": tasks, "NNODES": 1, "STEP_ID": 0, "NODEID": 0, "JOB_NAME": "train", "NODELIST": "127.0.0.1"}
    return {f"SLURM_{name}": str(value) for name, value in (variables | more).items()}


@pytest.mark.parametrize(
    ("variables", "usable", "cores"),
    [
        (srun(4, CPUS_PER_TASK=12), 12, 12),
        (srun(4, CPUS_PER_TASK=12), 48, 12),
        (srun(4, CPUS_ON_NODE=48), 48, 12),
        (srun(1, CPUS_PER_TASK=48) | {"LOCAL_WORLD_SIZE": "4", "WORLD_SIZE": "4"}, 48, 12),
    ],
)
def test_cores_are_shared_among_ranks_once(monkeypatch, variables, usable, cores):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(launch.joblib, "cpu_count", lambda: usable)
    assert launch.cores_per_rank() == cores


def test_tasks_spread_unevenly_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", srun(4, NNODES=2, STEP_TASKS_PER_NODE="3,1"))
    with pytest.raises(FaceletError, match="--ntasks-per-node"):
        launch.cores_per_rank()


def test_srun_with_a_task_count_alone_trains():
    """With srun's variables, as no cluster is at hand."""
    command = [sys.executable, ROOT / "train.py", *QUICK, "steps=2", "out=run"]
    ranks = [
        subprocess.Popen(command, env=os.environ | srun(2, PROCID=rank, LOCALID=rank, JOB_ID=os.getpid() + 1000))
        for rank in range(2)
    ]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    assert load_trained("run").training["processes"] == 2
