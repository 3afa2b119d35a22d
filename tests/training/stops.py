"""Stop a run at a chosen step, and compare runs."""

import csv
from pathlib import Path

import torch
from lightning.pytorch import Callback

from facelet.models.weights import read_checkpoint
from facelet.runtime import FaceletError


class At(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_start(self, trainer, training, *_):
        if training.clock.step == self.step:
            self.action(training)


def stop(_):
    raise FaceletError("stopped")


def state(folder):
    return read_checkpoint(Path(folder, "last.ckpt"))["models"][0]["state"]


def metrics(folder):
    with Path(folder, "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def assert_same_run(a, b):
    torch.testing.assert_close(state(a), state(b), rtol=0, atol=0)
    losses = [[(row["step"], row["loss"]) for row in metrics(each)] for each in (a, b)]
    assert losses[0] == losses[1]
