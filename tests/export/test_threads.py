import pytest
import torch

from facelet.export.fold import fold
from facelet.export.observe import observe_tensors
from facelet.export.threads import side_by_side
from facelet.export.trace import trace
from facelet.models.weights import load_trained
from helpers import drawn


@pytest.fixture(autouse=True)
def usual_threads():
    usual = torch.get_num_threads()
    yield
    torch.set_num_threads(usual)


@pytest.mark.parametrize(("cores", "jobs", "share"), [(1, 4, 1), (3, 4, 1), (8, 4, 2), (8, 2, 4)])
def test_jobs_share_the_cores_and_give_them_back_after_an_error(cores, jobs, share):
    torch.set_num_threads(cores)
    with pytest.raises(ZeroDivisionError), side_by_side(jobs) as pool:
        assert set(pool.map(lambda _: torch.get_num_threads(), range(8))) == {share}
        pool.submit(divmod, 1, 0).result()
    assert torch.get_num_threads() == cores


def test_three_cores_observe_exactly_what_one_does(trained_run):
    graph, crops = fold(trace(load_trained(trained_run).backbone, 56)), drawn(200)
    seen = []
    for cores in (1, 3):
        torch.set_num_threads(cores)
        costs, moments = observe_tensors(graph, crops)
        seen.append((costs, {name: vars(each) for name, each in moments.items()}))
    torch.testing.assert_close(*seen, rtol=0, atol=0)
