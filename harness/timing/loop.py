"""The one timing loop, and its simplest stopping rule: as many launches and rounds as the config says."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack

from ..launch import Launcher, RankPool
from ..store import Case, Records
from .outcome import CaseFailed
from .sides import Side


class StoppingRule:
    """Decides how many launches and rounds each case gets. This base class takes the config's numbers."""

    def __init__(self, sides: Sequence[Side], on_progress: Callable[[str], None]) -> None:
        self.sides = sides
        self.states = sides[-1].states
        """The last side's states. All sides have had equally many launches of a case."""
        self.on_progress = on_progress

    def labels(self, case: Case) -> list[str]:
        """List the contenders that pass in the case on every side, and are not yet settled."""
        if any(case.id not in side.states for side in self.sides):
            return []
        *others, last = ([one.label for one in side.states[case.id].passing] for side in self.sides)
        wanted = set(last).intersection(*others) - self.states[case.id].settled
        return [label for label in last if label in wanted]

    def launches(self) -> Iterator[Iterable[Case]]:
        """Yield the cases of each further launch. They share its ranks as far as their sizes allow."""
        states = self.states.values()
        while pending := [one for one in states if one.passing and one.launches < one.case.launches]:
            behind = max(pending, key=lambda one: one.case.launches - one.launches)
            self.on_progress(f"timing, launch {behind.launches + 1} of {behind.case.launches}")
            yield [state.case for state in pending]

    def rounds(self, case: Case) -> Iterable[list[str] | None]:
        """Yield the contenders of each further round of a launch. None means all, in a random order."""
        return [None] * case.rounds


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
