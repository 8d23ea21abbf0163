"""The one timing loop: it starts launches and plays rounds for as long as a stopping rule asks for them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ..launch import Launcher, RankPool
from ..store import Case, Records
from .outcome import CaseFailed
from .sides import Side
from .stopping import StoppingRule


def time_sides(rule: StoppingRule) -> None:
    """Time the rule's sides until it is satisfied. Each side keeps its own results."""
    for cases in rule.launches():
        # A new pool, so that no launch is timed in ranks that have run anything.
        with rule.sides[-1].launcher.timing(), RankPool() as pool:
            shared: list[str] = []
            for case in filter(rule.labels, cases):
                shared.append(case.id)
                if failed := _time_launch(rule, pool, case):
                    pool.discard()
                    _start_again(rule.sides, *failed, shared)
                    shared = []


def time_cases(launcher: Launcher, cases: Sequence[Case], on_progress: Callable[[str], None]) -> Records:
    """Return a verdict for each implementation in each case, and the timings of those that passed."""
    side = Side(launcher, cases, on_progress)
    time_sides(StoppingRule([side], on_progress))
    return side.records()


def verify_cases(launcher: Launcher, cases: Sequence[Case], on_progress: Callable[[str], None]) -> Records:
    """Return a verdict for each implementation in each case, and time nothing."""
    return Side(launcher, cases, on_progress).records()


def _time_launch(rule: StoppingRule, pool: RankPool, case: Case) -> tuple[Side, CaseFailed] | None:
    """Time one launch of a case on every side. If it fails, return the side on which it did, and how."""
    order = rule.sides[:: -1 if rule.states[case.id].launches % 2 else 1]
    with ExitStack() as leases:
        groups = [
            leases.enter_context(
                pool.lease(
                    side.launcher, case.world_size, threads=case.threads, distributed=side.in_group(case)
                )
            )
            for side in order
        ]
        runners = {}
        try:
            for side, group in zip(order, groups, strict=True):
                runners[side] = side.start(group, case.id, rule.labels(case))
            for labels in rule.rounds(case):
                # Strictly in turn: a side that went twice running would find its caches warm.
                for side in order:
                    runners[side].round(labels)
        except CaseFailed as failure:
            return side, failure
    for side, runner in runners.items():
        side.states[case.id].add_launch(runner)
    return None


def _start_again(sides: Sequence[Side], failed: Side, failure: CaseFailed, case_ids: list[str]) -> None:
    """Find who is to blame. A case whose times that side then drops starts again on every side."""
    failed.blame(case_ids, failure)
    for case_id in case_ids:
        if not failed.states[case_id].launches:
            for side in sides:
                side.states[case_id].restart(Records())
