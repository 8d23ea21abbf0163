"""Runs made of given or simulated times."""

from pathlib import Path

import numpy as np

from metricbench.store import Records, Run, Timings
from tests.records import make_case, make_manifest, verdict


def timings(case, label, update, compute=None, updates=1):
    """`update` and `compute` have a row a launch and a column a round."""
    return [
        Timings(
            case=case.id,
            contender=label,
            launch=launch,
            updates=updates,
            positions=[0] * len(rounds),
            update=list(rounds),
            compute=[] if compute is None else list(compute[launch]),
        )
        for launch, rounds in enumerate(update)
    ]


def make_run(cases=(), verdicts=(), times=(), profiles=(), **manifest):
    records = Records(list(verdicts), list(times), list(profiles))
    return Run(Path("run"), make_manifest(cases, **manifest), records)


def timed_run(update, compute=None, *, case=None, **manifest):
    """Every contender passes. `compute` is the same as `update` where it is not given."""
    case = case or make_case(impls=update, world_size=1)
    compute = update | (compute or {})
    times = [record for label in update for record in timings(case, label, update[label], compute[label])]
    return make_run([case], [verdict(label, case=case) for label in update], times, **manifest)


def simulate(rng, seconds, launches=5, rounds=10, launch_effect=0.015):
    """Interleaved rounds on a shared machine, for contenders that truly take `seconds`.

    All drift together, by tens of percent. Each has its own luck in each launch, and one round in ten is
    interrupted.
    """
    shape = (launches, rounds)
    drift = np.exp(rng.normal(0, 0.05, launches * rounds).cumsum()).reshape(shape)

    def one(truth):
        luck = rng.normal(0, launch_effect, (launches, 1)) + rng.normal(0, 0.02, shape)
        return truth * drift * np.exp(luck) * (1 + (rng.random(shape) < 0.1) * rng.exponential(2, shape))

    return {label: one(truth) for label, truth in seconds.items()}


def steady(seconds, launches=5, rounds=4):
    return np.full((launches, rounds), seconds)
