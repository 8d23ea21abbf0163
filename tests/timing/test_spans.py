"""What falls inside a timed span, and what does not."""

import platform
import resource
from pathlib import Path

import pytest
import torch

from metricbench.analysis.ranking import rank
from metricbench.timing import allocator, pauses
from tests.analysis.runs import make_run
from tests.timing.cases import live_case, mse_case, timed


@pytest.fixture(scope="module")
def clocked(launcher_with):
    return launcher_with(Path(__file__).with_name("clocked.py"))


def ranking_of(launcher, case):
    records, _ = timed(launcher, case)
    (ranking,) = rank(make_run([case], records.verdicts, records.timings))
    return ranking


def test_a_stall_on_every_nth_update_counts_even_where_it_falls_on_the_priming_update(clocked):
    # A turn makes 21 updates, so the 211th is the one before the eleventh turn.
    case = mse_case("even", "every-200", "every-211", world_size=1, batches=20, launches=3, rounds=10)
    ranking = ranking_of(clocked, case)
    assert (ranking.fastest["total"].label, ranking.fastest["total"].ties) == ("even", ())
    for label in ("every-200", "every-211"):
        update = ranking.entry(label).phases["update"]
        assert (update.call.median, update.call.typical) == pytest.approx((1, 6))
        assert (update.claim, update.speedup.value) == ("slower", pytest.approx(2 / 6))


def test_copying_a_users_batches_is_on_neither_side_of_the_share(clocked):
    ranking = ranking_of(
        clocked, live_case("ten-second-steps", "even", baselines=["no-metric"], world_size=1)
    )
    assert ranking.entry("no-metric").phases["update"].call.mean == 10
    update = ranking.entry("even").phases["update"]
    assert (update.call.mean, update.added_seconds.value, update.added_share.value) == pytest.approx(
        (12, 2, 0.2)
    )


@pytest.mark.parametrize("workload", ["eval-loop", "ignite-engine"])
def test_copying_is_no_part_of_a_shipped_loops_step(clocked, workload):
    records, _ = timed(clocked, live_case(workload, "even", baselines=["no-metric"], world_size=1))
    steps = {one.contender: {seconds / one.updates for seconds in one.update} for one in records.timings}
    assert steps == {"even": {2}, "no-metric": {0}}
    assert not any(one.includes_copies for one in records.timings)


def faults_in_a_later_pass(rank, keep):
    allocator.settle()
    if keep:
        allocator.keep_freed_memory()
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        held = [bytearray(16 << 20) for _ in range(10)]
        del held
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set up")
def test_holding_a_passs_batches_costs_the_next_pass_no_page_faults(launcher):
    kept, trimmed = (launcher.run(1, faults_in_a_later_pass, keep)[0] for keep in (True, False))
    assert kept < trimmed / 10


def test_pauses_on_a_gpu_are_summed_from_pairs_of_events_that_are_reused(monkeypatch):
    milliseconds, made = iter([0, 2, 10, 13, 20, 27]), []

    class Event:
        def __init__(self, enable_timing):
            made.append(self)

        def record(self):
            self.time = next(milliseconds)

        def elapsed_time(self, end):
            return end.time - self.time

    monkeypatch.setattr(torch.cuda, "Event", Event)
    clock, taken = pauses.pause_clock(torch.device("cuda")), []
    for steps in (2, 0, 1):
        for _ in range(steps):
            clock.pause()
            clock.resume()
        taken.append(clock.take())
    assert (taken, len(made)) == ([0.005, 0, 0.007], 4)


@pytest.mark.gpu
def test_a_gpus_copying_is_measured(launcher):
    assert launcher.replace(device="cuda").run(1, seconds_of_a_copy)[0] > 0


def seconds_of_a_copy(rank):
    clock, data = pauses.pause_clock(torch.device("cuda")), torch.ones(1 << 24, device=rank.device)
    clock.pause()
    data.clone()
    clock.resume()
    rank.synchronize()
    return clock.take()
