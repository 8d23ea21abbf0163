"""Ranks on real XLA devices: their collectives, their timed spans, and our implementations on them."""

import os
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist

import metricbench as mb
from metricbench.backends.backend import Meeting
from metricbench.backends.process_group import TorchPeers, open_store
from metricbench.catalog import DEFINITIONS
from metricbench.impls.state.sync.communicator import Communicator
from metricbench.impls.state.sync.gathering import gather_everywhere
from metricbench.inputs.tensors import draw_batch
from metricbench.judge.reference import Reference
from metricbench.launch import RankPool
from metricbench.profiling.collectives import log_collectives
from metricbench.profiling.graphs import count_graphs
from metricbench.profiling.replay import Replay
from metricbench.store import Contender, MetricSpec, Subject
from metricbench.timing.stopwatch import Stopwatch
from metricbench.verification.expected import Expecter
from metricbench.verification.runners import ProgramRunner, ScenarioRunner
from metricbench.verification.scenarios import SCENARIOS, DrawnSource
from metricbench.workloads.fixed import FixedBatches
from tests.catalog.cases import OF_TENSORS

pytestmark = pytest.mark.backend("xla")

FIXED_SIZE = [name for name, one in DEFINITIONS.items() if one.fixed_size]
OURS = ["gpu-tensor", "module", "cpu-tensor", "python-float"]


@pytest.fixture(scope="module")
def xla(launcher, xla_on_the_cpu):
    return launcher.replace(device="xla")


@pytest.fixture(scope="module")
def pool():
    """The tests share their ranks, and with them the graphs that XLA has compiled."""
    with RankPool() as pool:
        yield pool


def collectives(rank):
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr
    from torch.distributed._functional_collectives import all_reduce

    def own():
        return torch.full((2,), 2**24 + rank.index, device=rank.device)

    with log_collectives(rank.backend) as log:
        dist.all_reduce((in_a_view := own())[1:])
        dist.broadcast(torch.zeros(3), 0)
    assert (log.kinds, log.bytes) == ({"all_reduce": 1, "broadcast": 1}, 20)
    with torch.inference_mode():
        dist.all_reduce(largest := own(), dist.ReduceOp.MAX, async_op=True).wait()
    dist.all_gather(parts := [own(), own()], own())
    dist.broadcast(sent := own(), 1)
    tensors = [in_a_view, largest, torch.cat(parts), sent, all_reduce(own(), "min", dist.group.WORLD) + 0]
    tensors += [xm.all_reduce("sum", own()), xm.all_gather(own()[:1])]
    assert {one.device.type for one in tensors} == {"xla"}
    place = xr.global_ordinal(), xr.world_size(), xr.addressable_device_count()
    return (
        [(one.cpu() % 2**24).tolist() for one in tensors],
        xm.mesh_reduce("ranks", rank.index + 1, sum),
        place,
    )


def test_each_rank_has_one_device_and_collectives_carry_its_tensors_exactly(xla, pool):
    with pool.lease(xla, 2) as group:
        assert group.call(collectives) == [
            ([[rank, 1], [1, 1], [0, 0, 1, 1], [1, 1], [0, 0], [1, 1], [0, 1]], 3, (rank, 2, 1))
            for rank in (0, 1)
        ]


class Slow:
    def __init__(self, device):
        self.product = torch.eye(400).to(device)

    def reset(self):
        pass

    def update(self, factor):
        self.product = self.product @ factor

    def compute(self):
        return self.product @ self.product


def executions_at_the_ends_of_spans(rank):
    """XLA counts an execution when it has finished."""
    ends = []

    class Counting(Stopwatch):
        def start(self, phase):
            super().start(phase)
            self.before = rank.backend.graph_counts().executions

        def stop(self, phase):
            super().stop(phase)
            ends.append(rank.backend.graph_counts().executions - self.before)

    workload = FixedBatches([(torch.eye(400).to(rank.device),)], 3)
    workload.run(Slow(rank.device), Counting(rank, None, lambda value: None))
    return ends


def test_a_span_ends_when_the_device_has_run_a_graph_for_each_step(xla, pool):
    with pool.lease(xla, 2) as group:
        assert group.call(executions_at_the_ends_of_spans) == [[3, 1]] * 2


def start_with_pjrt_device(rank, wanted):
    """Returns the error, and every address that was looked up or connected to."""
    from metricbench.backends import backend_for

    reached = []

    def refuse(event, arguments):
        if event in ("socket.getaddrinfo", "socket.connect"):
            reached.append(event)
            raise PermissionError("this test allows no connection")

    sys.addaudithook(refuse)
    os.environ.pop("PJRT_DEVICE")
    os.environ.update({"PJRT_DEVICE": wanted} if wanted else {})
    try:
        backend_for("xla").describe()
        backend_for("xla").stay_alone()
    except mb.UsageError as error:
        return str(error), reached
    return os.environ["PJRT_DEVICE"], reached


@pytest.mark.parametrize(
    ("wanted", "said"), [(None, "CPU"), ("TPU", "has no TPU"), ("CUDA", "CPU or a TPU only")]
)
def test_a_machine_without_a_tpu_never_asks_a_server_about_one(xla, wanted, said):
    from torch_xla._internal import tpu

    if tpu.num_available_chips():
        pytest.skip("this machine has a TPU")
    [(answer, reached)] = xla.replace(device="cpu").run(1, start_with_pjrt_device, wanted, distributed=False)
    assert said in answer
    assert reached == []


def graphs_of(rank, metric, impl):
    definition, rng = DEFINITIONS[metric], np.random.default_rng(0)
    given = {"num_classes": 10} if definition.kind.has_classes else {}
    shape, params = (24, *definition.usual_shape), definition.resolve(given)
    drawn = [draw_batch(definition.kind, rng, shape, params, "float32", "cpu") for _ in range(3)]
    workload = FixedBatches([tuple(one.to(rank.device) for one in batch) for batch in drawn], 3)
    return count_graphs(
        rank, mb.create(metric, impl, device=rank.device, **given), Replay.capture(workload, rank)
    )


@pytest.mark.parametrize("metric", [name for name in FIXED_SIZE if name in OF_TENSORS])
def test_our_tensor_code_neither_copies_to_the_host_nor_compiles_after_the_first_steps(xla, pool, metric):
    with pool.lease(xla, 1) as group:
        for impl in ("gpu-tensor", "module"):
            [counts] = group.call(graphs_of, metric, impl)
            assert {name: count for name, count in counts.items() if count} == {"executions_per_update": 1}, (
                impl
            )


@pytest.mark.parametrize("metric", FIXED_SIZE)
def test_our_fixed_size_metrics_pass_the_quick_scenarios_at_two_ranks(xla, pool, metric):
    definition, spec = DEFINITIONS[metric], MetricSpec(name=metric, label=metric)
    source = DrawnSource(definition, {}, 0, 2, True)
    for impl in OURS:
        subject = Subject(metric=spec, contender=Contender(label=impl, impl=impl), device="xla")
        runner = ScenarioRunner(
            ProgramRunner(pool, xla, subject), Expecter(Reference(definition), None, None)
        )
        for name, scenario in SCENARIOS.items():
            if scenario.quick:
                runner.run(name, source.programs(scenario, 2))
        assert {key: one.reason for key, one in runner.outcomes.items() if one.status != "pass"} == {}, impl
        assert len(runner.outcomes) >= 8


class Smallest(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {"least": mb.State(100.0, reduce="min"), "total": mb.State([1.0, 2.0])})

    def update(self, values):
        self.add(least=values.min(), total=values)

    def finish(self, state):
        return state["least"] + state["total"]


def over_epochs(rank):
    metric, results = Smallest(mb.Context(device=rank.device)), []
    given = torch.tensor([10.0, 20.0], dtype=torch.float64).to(rank.device)
    for epoch in range(4):
        metric.reset()
        if epoch == 2:
            metric.state["total"] = given
        rank.synchronize()
        for _ in rank.backend.in_steps(range(2)):
            metric.update(torch.tensor([3.0, 4.0]).to(rank.device))
            results.append(metric.compute())
    return [one.tolist() for one in results], given.tolist()


def test_xla_reuses_a_states_memory_and_frees_neither_its_initial_value_nor_a_value_that_it_was_given(xla):
    plain, given = [[7, 9], [10, 13]], [[16, 27], [19, 31]]
    assert xla.run(1, over_epochs) == [(plain + plain + given + plain, [10, 20])]


def in_a_group_of_xla_collectives(rank, folder):
    """This is the group of a job on a TPU. On a CPU it works for one rank."""
    import torch_xla.distributed.xla_backend  # noqa: F401

    meeting = Meeting(0, (range(1),), 0, folder, None, None)
    TorchPeers(meeting, open_store(meeting), "xla")
    metric = mb.create("r2", "gpu-tensor", device=rank.device)
    metric.update(*torch.tensor([[1.0, 2, 4], [1, 2, 3]]).to(rank.device))
    merged = gather_everywhere(metric.state.storage, Communicator(metric.ctx))
    with pytest.raises(mb.Unsupported, match="no longer has"):
        mb.create("mae", "ignite", device=rank.device)
    with pytest.raises(RuntimeError, match="not counted"), log_collectives(rank.backend):
        pass
    return metric.finish(merged).item()


def test_xlas_own_process_group_carries_declared_state_and_ignite_is_skipped_there(xla, tmp_path):
    assert xla.run(1, in_a_group_of_xla_collectives, str(tmp_path), distributed=False) == [0.5]
