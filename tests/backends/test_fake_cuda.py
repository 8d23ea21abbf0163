import copy
import pickle
from contextlib import nullcontext

import pytest
import torch

from metricbench.backends import CUDA
from metricbench.backends.fake_cuda import DEVICE, CannotPredict, fake_cuda
from tests.profiling.snippets import NOT_WAITING, REFUSED, WAITING, names

WATCHERS = [
    pytest.param(fake_cuda, id="fake-cuda"),
    pytest.param(CUDA.log_syncs, id="gpu", marks=pytest.mark.gpu),
]
MODES = [pytest.param(nullcontext, id="plain"), pytest.param(torch.inference_mode, id="inference")]


@pytest.mark.parametrize("watch", WATCHERS)
@pytest.mark.parametrize("mode", MODES)
def test_each_line_waits_as_often_as_on_cuda(watch, mode):
    counts = {}
    for line in WAITING + NOT_WAITING:
        with watch() as log:
            scope = names(DEVICE)
            log.syncs.clear()
            with mode():
                eval(line, scope)
        counts[line] = len(log.syncs)
    assert counts == dict.fromkeys(WAITING, 1) | dict.fromkeys(NOT_WAITING, 0)


@pytest.mark.parametrize("watch", WATCHERS)
@pytest.mark.parametrize("mode", MODES)
def test_what_cuda_refuses_is_refused(watch, mode):
    for line in REFUSED:
        with watch(), mode(), pytest.raises((RuntimeError, TypeError), match="device"):
            eval(line, names(DEVICE))


def test_values_are_those_of_the_cpu():
    for line in [line for line in WAITING + NOT_WAITING if "cuda" not in line]:
        on_cpu = names(torch.device("cpu"))
        want = eval(line, on_cpu), on_cpu["x"]
        with fake_cuda():
            scope = names(DEVICE)
            got = torch.utils._pytree.tree_map_only(
                torch.Tensor, lambda tensor: tensor.cpu(), (eval(line, scope), scope["x"])
            )
        assert repr(got) == repr(want), line


def test_a_sync_is_placed_on_its_line():
    with fake_cuda() as gpu:
        torch.ones(3, device=DEVICE).sum().item()
    (site,) = gpu.syncs
    assert site.source == "torch.ones(3, device=DEVICE).sum().item()"
    assert site.operation == "item"
    assert site.where.rpartition(":")[0].endswith("test_fake_cuda.py")


def test_code_sees_a_cuda_device():
    with fake_cuda():
        tensor = torch.ones(3, device="cuda")
        assert (tensor.device, tensor.is_cuda, tensor.is_cpu) == (DEVICE, True, False)
        assert not tensor.cpu().is_cuda


def test_views_share_their_values():
    with fake_cuda():
        block = torch.zeros(4, device=DEVICE)
        view = block[1:3]
        with torch.inference_mode():
            view[:1].add_(2)
        view.data = view.data + 1
        assert (block.tolist(), view.tolist()) == ([0, 2, 0, 0], [3, 1])


def test_a_module_moves_and_runs():
    model, batch = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)), torch.randn(5, 3)
    want = copy.deepcopy(model).double()(batch.double())
    with fake_cuda():
        model.to(DEVICE).double()
        assert {tensor.device for tensor in model.state_dict().values()} == {DEVICE}
        got = model(batch.to(DEVICE).double()).cpu()
    torch.testing.assert_close(got, want)


def test_pickling_goes_through_the_host():
    with fake_cuda() as gpu:
        again = pickle.loads(pickle.dumps(torch.ones(2, device=DEVICE)))
        assert len(gpu.syncs) == 2
        assert (again.device, again.tolist()) == (DEVICE, [1, 1])


def test_code_that_it_cannot_see_into_is_not_counted_as_free():
    library = torch.library.Library("fake_cuda_test", "DEF")
    library.define("total(Tensor x) -> float")
    library.impl("total", lambda x: x.sum().item(), "CPU")
    with fake_cuda():
        tensor = torch.ones(3, device=DEVICE)
        with pytest.raises(CannotPredict, match="data_ptr"):
            tensor.data_ptr()
        with pytest.raises(CannotPredict, match="custom operator"):
            torch.ops.fake_cuda_test.total(tensor)
