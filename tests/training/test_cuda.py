import pytest
import torch

from facelet.models.heads import HEADS
from facelet.models.weights import load_trained
from facelet.runtime import FaceletError
from facelet.training.compose import compose
from facelet.training.graphed import Graphed
from facelet.training.run import train
from helpers import QUICK, flat_files, people_files, write_files
from training.stops import At, metrics, stop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

ON_GPU = [*QUICK, "trainer.accelerator=gpu", "augment=flip", "augment.flip=0", "steps=24", "trainer.log_steps=4"]


def losses(folder):
    return [float(row["loss"]) for row in metrics(folder)]


def assert_captured(training):
    assert isinstance(training._step, Graphed) and training._step._inputs


def assert_graph_follows_eager(*recipe):
    train(compose(*ON_GPU, *recipe, "out=graph"), callbacks=[At(5, assert_captured)])
    train(compose(*ON_GPU, *recipe, "trainer.graphs=false", "out=eager"))
    assert losses("graph") == pytest.approx(losses("eager"), rel=0.1, abs=0.03)
    assert float(metrics("graph")[-1]["skipped"]) < 1


@pytest.mark.parametrize("head", HEADS)
def test_a_step_is_captured_with_each_head(head):
    assert_graph_follows_eager(f"head={head}", "optim.lr=0.002")


def test_a_step_is_captured_with_loss_scaling():
    assert_graph_follows_eager("head=softmax", "optim.lr=0.002", "trainer.precision=fp16")


def test_a_step_is_captured_with_a_replay_and_unlabelled_photos(trained_run, tmp_path):
    write_files(tmp_path / "flat", flat_files(20))
    write_files(tmp_path / "people", people_files(pictures=8))
    assert_graph_follows_eager("data.path=[people,flat]", f"teacher.path={trained_run}", "teacher.views=2")


def test_a_step_is_captured_with_companions_and_contrast(trained_run):
    shared = [*ON_GPU, "head=none", f"teacher.path={trained_run}", "teacher.views=2", "teacher.contrast=0.1"]
    for out, graphs in (("graph", "true"), ("eager", "false")):
        companions = [compose(*shared, f"name=wide{width}", f"backbone.width={width}") for width in (0.5, 1)]
        train(compose(*shared, f"trainer.graphs={graphs}", f"out={out}"), companions)
    assert len(losses("graph")) == 3 * 6
    assert losses("graph") == pytest.approx(losses("eager"), rel=0.1, abs=0.03)


def test_every_augmentation_is_captured(trained_run):
    recipe = [*QUICK, "trainer.accelerator=gpu", "augment=strong", f"teacher.path={trained_run}", "head=none"]
    train(compose(*recipe, "steps=60", "trainer.log_steps=10", "out=run"), callbacks=[At(5, assert_captured)])
    assert losses("run")[-1] < 0.8 * losses("run")[0]


def test_resident_data_gives_the_batches_that_streaming_does():
    def compare(training):
        batches = training.batches
        indices = batches[7]["indices"]
        resident, streamed = batches.complete({"indices": indices.cuda()}), batches._gather(indices.numpy())
        assert all(column.is_cuda for column in resident.values())
        torch.testing.assert_close(resident, streamed, check_device=False, rtol=0, atol=0)
        stop(training)

    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*ON_GPU, "out=run"), callbacks=[At(1, compare)])


@pytest.mark.parametrize(("first", "then"), [("gpu", "gpu"), ("cpu", "gpu"), ("gpu", "cpu")])
def test_a_run_resumes_on_either_device(first, then):
    recipe = [*ON_GPU, "head=softmax", "optim.lr=0.002", "trainer.save_minutes=0"]
    train(compose(*recipe, "out=whole"))
    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*recipe, f"trainer.accelerator={first}", "out=broken"), callbacks=[At(9, stop)])
    training = load_trained(train(compose(*recipe, f"trainer.accelerator={then}", "out=broken"))).training
    assert (training["finished"], training["images_seen"]) == (True, 24 * 16)
    assert losses("broken") == pytest.approx(losses("whole"), rel=0.1)
