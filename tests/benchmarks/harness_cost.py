"""What the harness adds to each timed update, against a bare Python loop over the same batches.

    python tests/benchmarks/harness_cost.py

A metric that does nothing goes through real turns of a bench, and in the same rank, between those turns,
through a plain `for` loop. Exits with 1 if `metric-only` misses the target.
"""

import sys
from itertools import product
from statistics import median
from time import perf_counter

import metricbench as mb
from metricbench.launch import Launcher
from metricbench.store import Case, Contender, MetricSpec
from metricbench.timing import CaseRunner
from metricbench.timing.recorder import LiveRecorder, ReusedRecorder
from metricbench.workloads.opening import open_workload

TARGET_SECONDS = 0.5e-6
ROUNDS = 300
RECORDERS = {"a shipped loop": LiveRecorder, "a user's workload": ReusedRecorder}
IDLE = Contender(label="idle", impl="idle")


class Idle:
    def __init__(self, ctx=None):
        pass

    def reset(self):
        pass

    def update(self, preds, target):
        pass

    def compute(self):
        return 0.0


def register():
    mb.metric("nothing", inputs="classification")(lambda preds, target: 0.0)
    mb.implementation("nothing", name="idle")(Idle)


def idle_case(batches, rows=512, classes=10):
    return Case(
        id="harness-cost",
        metric=MetricSpec(name="nothing", label="nothing"),
        device="cpu",
        workload="metric-only",
        world_size=1,
        batch_size=rows,
        num_classes=classes,
        dtype="float32",
        batches=batches,
        distinct_batches=1,
        contenders=(IDLE,),
    )


def make_batches(rank, case):
    rank.state["batches"] = list(open_workload(case, rank.device).stream())


def bare_loop(rank, kind=None):
    """The second of two loops, so that the harness is held to a warm one."""
    update = Idle().update
    for _ in range(2):
        recorder = kind(rank.note) if kind else None
        batches = recorder.follow(rank.state["batches"]) if recorder else rank.state["batches"]
        started = perf_counter()
        for batch in batches:
            update(*batch)
        seconds = perf_counter() - started - (recorder.take_seconds() if recorder else 0.0)
    return seconds


def added_seconds(group, case, measure):
    group.call(make_batches, case)
    return median(measure() - group.call(bare_loop)[0] for _ in range(ROUNDS)) / case.batches


def main():
    costs = []
    with Launcher(prepare=register).start(1) as group:
        for case in map(idle_case, (20, 1000)):
            runner = CaseRunner(group, case, [IDLE], 0)
            costs.append(added_seconds(group, case, lambda runner=runner: runner.round()["idle"].update))
            print(f"metric-only, {case.batches} updates a round: {costs[-1] * 1e6:+.3f} µs an update")
        for case, (name, recorder) in product((idle_case(20), idle_case(2, 128, 50_257)), RECORDERS.items()):
            copying = added_seconds(group, case, lambda recorder=recorder: group.call(bare_loop, recorder)[0])
            scores = f"{case.batch_size}×{case.num_classes} predictions"
            print(f"left in the span by copying {scores} in {name}: {copying * 1e6:+.1f} µs a step")
    return int(max(costs) >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
