"""The five strategies give the same values, each by the collectives that it promises."""

import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import tensor

import metricbench as mb
from metricbench.backends.fake_cuda import DEVICE, fake_cuda
from metricbench.impls.placements import place
from metricbench.impls.state import SYNCS
from metricbench.impls.state.sync.communicator import Communicator
from metricbench.plugins import building
from tests.impls.shards import CPU, build, draw, feed, mismatch

COLLECTIVES = ["all_reduce", "all_to_all_single", "all_gather_single", "all_gather_into_tensor", "gather"]
HUGE = 2**62 // 3 + 1
"""No float64 holds it."""


class Everything(mb.StatefulMetric):
    """Each reduction, and dtypes of each width. Rank 1 adds no rows."""

    def __init__(self, ctx, *, ragged, width):
        states = {
            "count": mb.State(0),
            "narrow": mb.State([0, 0, 0], dtype=torch.int16),
            "wide": mb.State([0.0] * width),
            "mean": mb.State(0.0, dtype=torch.bfloat16, reduce="mean"),
            "any": mb.State(False, reduce="max"),
            "least": mb.State([9.0, 9.0], reduce="min"),
            "digits": mb.State(0, reduce=lambda a, b: a * 10 + b),
            "each": mb.State([0, 0], reduce="gather"),
            "nothing": mb.State(torch.zeros(0, 2)),
        }
        rows = {
            "rows": mb.State([], reduce="concat"),
            "shards": mb.State([], reduce="gather"),
            "distinct": mb.State([], reduce=lambda a, b: torch.cat([a, b]).unique()),
            "never": mb.State([], reduce="concat"),
        }
        super().__init__(ctx, states | (rows if ragged else {}))

    def update(self, rank):
        self.add(count=HUGE, narrow=[rank] * 3, mean=rank, any=rank == 1, digits=rank + 1, each=[rank, 7])
        self.add(least=[rank, torch.nan if rank == 1 else 0], wide=torch.ones_like(self.state["wide"]))
        if "rows" in self.state and rank != 1:
            rows = torch.full((rank + 1, 1), rank, dtype=torch.float16 if rank else torch.float32)
            self.add(rows=rows, shards=rows.to(torch.int8), distinct=[rank, 5])

    def finish(self, state):
        return {**state, "wide": state["wide"].unique()}


FIXED = {
    "count": tensor(3 * HUGE),
    "narrow": tensor([3, 3, 3], dtype=torch.int16),
    "wide": tensor([3.0], dtype=torch.float64),
    "mean": tensor(1.0, dtype=torch.bfloat16),
    "any": tensor(True),
    "least": tensor([0.0, torch.nan], dtype=torch.float64),
    "digits": tensor(123),
    "each": tensor([[0, 7], [1, 7], [2, 7]]),
    "nothing": torch.zeros(0, 2),
}
RAGGED = {
    "rows": tensor([[0.0], [2.0], [2.0], [2.0]]),
    "shards": [torch.full((rows, 1), rank, dtype=torch.int8) for rank, rows in enumerate([1, 0, 3])],
    "distinct": tensor([0, 2, 5]),
    "never": torch.zeros(0, dtype=torch.float64),
}


@pytest.fixture(scope="module")
def three(launcher):
    with launcher.start(3) as group:
        yield group


@contextmanager
def spying():
    """Yields a list that gets each collective's name and first argument."""
    calls = []
    with ExitStack() as stack:
        for name in [*COLLECTIVES, "broadcast_object_list"]:
            if real := getattr(dist, name, None):

                def spy(first, *args, name=name, real=real, **kwargs):
                    calls.append((name, kwargs.get("device") or first.device))
                    return real(first, *args, **kwargs)

                stack.enter_context(mock.patch.object(dist, name, spy))
        yield calls


def merge_everything(rank, sync, ragged, width):
    metric = Everything(building.context(CPU, {}, sync=sync), ragged=ragged, width=width)
    metric.update(rank.index)
    before = {name: value.clone() for name, value in metric.state.items()}
    for value in metric.compute().values():
        for part in value if isinstance(value, list) else [value]:
            part.zero_()
    result = metric.compute()
    torch.testing.assert_close(dict(metric.state), before, rtol=0, atol=0, equal_nan=True)
    return result


@pytest.mark.parametrize(("ragged", "width"), [(False, 1), (False, 50_000), (True, 1)])
@pytest.mark.parametrize("sync", SYNCS)
def test_every_reduction_is_exact_and_leaves_local_state_alone(three, sync, ragged, width):
    for result in three.call(merge_everything, sync, ragged, width):
        torch.testing.assert_close(result, FIXED | (RAGGED if ragged else {}), rtol=0, atol=0, equal_nan=True)


def collectives_of(rank, name, sync, params):
    metric = build(name, sync=sync, **params)
    metric.update(*((tensor([0]), tensor([1])) if params else draw(name, 9)))
    # Counted by the process group itself, so that none can go unseen.
    before = dist.group.WORLD._get_sequence_number_for_group()
    with spying() as calls:
        metric.compute()
    count = dist.group.WORLD._get_sequence_number_for_group() - before
    return count, sum(name == "all_reduce" for name, _ in calls)


@pytest.mark.parametrize(
    ("sync", "name", "params", "collectives", "all_reduces"),
    [
        ("packed", "accuracy", {}, 1, 0),
        ("packed", "r2", {}, 1, 0),
        ("packed", "precision_times_recall", {}, 1, 0),
        ("packed", "confusion_matrix", {"num_classes": 300}, 1, 1),
        ("packed", "gmrae", {}, 2, 0),
        ("packed", "roc_auc", {}, 4, 0),
        ("packed", "worst_examples", {}, 2, 0),
        ("per-state-gather", "accuracy", {}, 3, 0),
        ("per-state-gather", "gmrae", {}, 5, 0),
        ("per-state-reduce", "accuracy", {}, 3, 3),
        ("per-state-reduce", "r2", {}, 3, 2),
        ("coalesced", "accuracy", {}, 1, 1),
        ("coalesced", "mse", {}, 2, 2),
        ("coalesced", "f1", {}, 5, 5),
        ("rank-zero", "accuracy", {}, 3, 0),
    ],
)
def test_each_strategy_takes_its_collectives(three, sync, name, params, collectives, all_reduces):
    assert three.call(collectives_of, name, sync, params) == [(collectives, all_reduces)] * 3


def gather_by_hand(rank):
    groups = []

    def gather(sent, group):
        groups.append(group)
        parts = [torch.empty_like(sent) for _ in range(rank.world_size)]
        dist.all_gather(parts, sent, group)
        return parts

    rows = draw("gmrae", 20)
    metric = feed(build("gmrae", sync="per-state-gather"), rows, [[0, 3], [], [3, 20]][rank.index])
    metric.gather = gather
    with spying() as calls:
        return mismatch("gmrae", metric.compute(), rows), groups, calls


def test_the_gather_function_can_be_replaced(three):
    assert three.call(gather_by_hand) == [("", [None] * 5, [])] * 3


def test_a_replaced_gather_needs_no_process_group_and_is_never_ignored():
    def twice(sync):
        metric = build("manhattan_distance", sync=sync)
        metric.gather = lambda sent, group: [sent, sent]
        metric.update(tensor([1.0]), tensor([4.0]))
        return metric.compute()

    assert twice("per-state-gather") == 6
    with pytest.raises(mb.UsageError, match='sync="per-state-gather"'):
        twice("packed")


class Fussy(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def finish_badly(rank, fault):
    def finish(state):
        if fault == "an ordinary exception":
            raise ZeroDivisionError("no weight")
        if fault == "an exception that pickle cannot rebuild":
            raise Fussy(1, 2)
        return threading.Lock()

    metric = mb.StatefulMetric(building.context(CPU, {}, sync="rank-zero"), {"rows": mb.State(0)})
    metric.finish = finish
    try:
        return metric.compute()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("an ordinary exception", "ZeroDivisionError: no weight"),
        ("an exception that pickle cannot rebuild", "Fussy: 1 and 2"),
        ("a value that cannot be sent", "TypeError: cannot pickle"),
    ],
)
def test_a_failure_on_rank_zero_reaches_every_rank(three, fault, text):
    assert [text in message for message in three.call(finish_badly, fault)] == [True] * 3


def hold_other_shapes(rank, sync):
    metric = build("worst_examples", sync=sync)
    metric.update(torch.ones(1), torch.ones(1, 2 + rank.index // 2), torch.ones(1))
    with pytest.raises(mb.UsageError) as caught:
        metric.compute()
    return str(caught.value)


@pytest.mark.parametrize("sync", SYNCS)
def test_rows_of_different_shapes_are_an_error_on_every_rank(three, sync):
    (message,) = set(three.call(hold_other_shapes, sync))
    assert "rank 0: (1, 2), rank 1: (1, 2), rank 2: (1, 3)" in message


def made_before_the_group(rank):
    with mock.patch.object(dist, "is_initialized", return_value=False):
        metric = mb.create("manhattan_distance", "cpu-tensor")
    by_hand = place("manhattan_distance", "cpu-tensor", mb.Context(device=CPU))
    return [float(feed(one, (tensor([1.0]), tensor([0.0])), [0, 1]).compute()) for one in (metric, by_hand)]


def test_a_metric_made_before_init_process_group_or_from_a_bare_context_still_merges(three):
    assert three.call(made_before_the_group) == [[3.0, 3.0]] * 3


def outlive_the_group(rank, store):
    metrics = [mb.create("manhattan_distance", "cpu-tensor", sync=sync) for sync in SYNCS]
    metrics.append(mb.module("manhattan_distance"))
    for metric in metrics:
        metric.update(tensor([2.0**rank.index]), tensor([0.0]))
    values = [{float(metric.compute()) for metric in metrics}]
    dist.barrier()
    dist.destroy_process_group()
    values.append({float(metrics[0].compute()), float(metrics[-1].compute())})
    if rank.index:  # The other metrics meet the smaller job without having been computed in between.
        dist.init_process_group("gloo", f"file://{store}", rank=rank.index - 1, world_size=2)
    return [*values, {float(metric.compute()) for metric in metrics}]


def test_a_metric_follows_its_process_group_to_its_end_and_into_the_next(launcher, tmp_path):
    found = launcher.run(3, outlive_the_group, tmp_path / "store")
    assert found == [[{7}, {1}, {1}], [{7}, {2}, {6}], [{7}, {4}, {6}]]


def as_if_over_nccl(rank, sync, placement):
    reasons = []
    with (
        fake_cuda(),
        mock.patch.object(dist, "get_backend_config", return_value="cuda:nccl"),
        spying() as calls,
    ):
        for name in ("accuracy", "r2", "max_absolute_error", "best_examples"):
            rows = draw(name, 20)
            metric = build(name, placement, device=DEVICE, sync=sync)
            value = feed(metric, rows, [[0, 3], [], [3, 20]][rank.index], DEVICE).compute()
            reasons.append(mismatch(name, value, rows))
    return set(reasons), {device.type for _, device in calls}


@pytest.mark.parametrize("placement", ["cpu-tensor", "gpu-tensor"])
@pytest.mark.parametrize("sync", SYNCS)
def test_a_backend_for_gpus_alone_is_sent_nothing_from_the_host(three, sync, placement):
    assert three.call(as_if_over_nccl, sync, placement) == [({""}, {"cuda"})] * 3


def use_each_collective(rank):
    comm = Communicator(building.context(rank.device, {}))
    for device in (CPU, rank.device):
        sent = tensor([1.5, torch.nan], device=device)
        results = [comm.all_gather(sent)[0], *(comm.all_reduce(sent, op) for op in ("mean", "max"))]
        torch.testing.assert_close(results, [sent] * 3, equal_nan=True)
        assert comm.gather(sent.view(torch.uint8)).shape == (1, 8)
    return rank.transport, comm.broadcast(b"value")


@pytest.mark.gpu
def test_each_collective_runs_on_nccl(launcher):
    assert launcher.replace(device="cuda").run(1, use_each_collective) == [("nccl", b"value")]
