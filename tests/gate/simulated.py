"""A made-up repository whose commits have known times and faults, and noisy checks of them without ranks."""

import math
from dataclasses import astuple, dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha1
from pathlib import Path

import numpy as np

from metricbench.analysis.estimates import Mean
from metricbench.analysis.looks import LOOKS, launches_at
from metricbench.gate.history.evidence import Evidence
from metricbench.gate.history.ranges import Range, RangeCommit
from metricbench.gate.history.search import next_comparison
from metricbench.gate.history.summary import summarise
from metricbench.gate.result import REGRESSIONS
from metricbench.gate.slowdowns import DecisionRule
from metricbench.store.history import Comparison, Observation, Ratio
from tests.records import make_case, make_manifest

CASE = make_case("mse", ["mine"], world_size=1)
SCENARIO = "empty-rank, world size 2"
THRESHOLD = 0.05
BRIEF_LOOKS = 3
"""The looks that a brief comparison's share of the budget lasts for."""


def commit_id(number):
    return sha1(str(number).encode()).hexdigest()


@dataclass
class Repository:
    length: int
    seed: int = 0
    noise: float = 0.015
    """The standard deviation of one launch's logarithmic ratio."""
    factors: dict = field(default_factory=dict)
    """By how much each commit multiplies the time of update()."""
    wrong: range = range(0)
    failing_a_scenario: range = range(0)
    """The commits that are right in the timed case, and wrong in a scenario."""
    failing_by_chance: frozenset = frozenset()
    """The pairs whose later commit happens to fail that scenario."""
    unimportable: range = range(0)
    synchronising: range = range(0)
    absent: range = range(0)
    """The commits that lack the implementation."""
    files: dict = field(default_factory=dict)
    """The file that a commit changes, if that is not the used `mine.py`."""
    title: str = "A change"
    comparisons: list = field(default_factory=list)
    made: list = field(default_factory=list)

    def search(self, *, stop_after=math.inf, every_commit=False, asked=None):
        """Go on with the search, and return the history."""
        start = datetime(2026, 1, 1, tzinfo=UTC)
        changed = [frozenset([self.files.get(n, "mine.py")] * bool(n)) for n in range(self.length + 1)]
        commits = [
            RangeCommit(commit_id(n), start + timedelta(n), self.title, one) for n, one in enumerate(changed)
        ]
        whole = Range(Path(), commits, asked or (0, self.length), [])
        while True:
            evidence = Evidence(changed, self.comparisons)
            wanted = next_comparison(evidence, whole.asked, every_commit=every_commit)
            if not wanted or len(self.made) >= stop_after:
                return summarise(
                    whole, evidence, make_manifest([CASE]), [], finished=not wanted, strict=False
                )
            self.made.append(wanted)
            self.comparisons.append((wanted[:2], self._compare(wanted)))

    def steps(self, **options):
        """The outcome of each step, with the numbers of its suspects."""
        return [(step.outcome, *map(self.number, step.suspects)) for step in self.search(**options).steps]

    def number(self, commit):
        return next(number for number in range(self.length + 1) if commit_id(number) == commit)

    def _compare(self, wanted):
        base, commit = wanted[:2]
        pair = {
            "base": commit_id(base),
            "commit": commit_id(commit),
            "full": wanted.full,
            "brief": wanted.brief,
            "only": sorted(wanted.only),
            "checks": wanted.checks,
            "used": ["mine.py"],
        }
        if base in self.unimportable or commit in self.unimportable:
            return Comparison(**pair, problem="cannot be imported: mine.py: line 1: SyntaxError")
        before, after = (
            "absent" if n in self.absent else "wrong" if n in self.wrong else "pass" for n in (base, commit)
        )
        outcomes = {("pass", "pass"): "same", ("pass", "wrong"): "broken", ("wrong", "pass"): "fixed"}
        outcomes |= {("wrong", "wrong"): "known failure", ("absent", "pass"): "new"}
        found = []
        if outcome := outcomes.get((before, after)):
            state = "" if before == after else outcome
            found.append(_observed("correctness", "", outcome, state=state, passes=after == "pass"))
        in_scenario = self._scenario(wanted)
        if in_scenario:
            state = "" if in_scenario == "known failure" else in_scenario
            found.append(_observed("correctness", "", in_scenario, SCENARIO, state=state, detail="it hangs"))
        if outcome == "same" and not wanted.only:
            rise = (commit in self.synchronising) - (base in self.synchronising)
            count = ["same", "increased", "decreased"][rise]
            found.append(_observed("counts", "host synchronisations", count, state=str(rise or "")))
        if outcome == "same" and in_scenario != "broken":
            found += self._times(wanted)
        return Comparison(
            **pair, observations=found, passed=all(one.outcome not in REGRESSIONS for one in found)
        )

    def _scenario(self, wanted):
        before, after = (number in self.failing_a_scenario for number in wanted[:2])
        after |= wanted[:2] in self.failing_by_chance
        return not wanted.only and [["", "broken"], ["fixed", "known failure"]][before][after]

    def _times(self, wanted):
        base, commit, full = wanted.base, wanted.commit, wanted.full
        rng = np.random.default_rng([self.seed, base, commit, full + wanted.brief + bool(wanted.only)])
        rule = DecisionRule(THRESHOLD, 2 * wanted.checks, LOOKS)
        slowdown = sum(math.log(factor) for at, factor in self.factors.items() if base < at <= commit)
        for phase, truth in (("update", slowdown), ("compute", 0.0)):
            launches = truth + self.noise * rng.standard_t(5, launches_at(LOOKS - 1, 5)) / math.sqrt(5 / 3)
            for look in range(BRIEF_LOOKS if wanted.brief else LOOKS if full else 1):
                change = Mean.of(launches[: launches_at(look, 5)])
                if (outcome := rule.decide(change, THRESHOLD)) != "inconclusive":
                    break
            ratio = rule.ratio(change, outcome)
            timing = {"log_ratio": astuple(change), "threshold": THRESHOLD}
            yield _observed(
                "time", phase, outcome, ratio=Ratio(value=ratio.value, interval=ratio.interval), **timing
            )


def _observed(rule, what, outcome, where=CASE.id, **fields):
    return Observation(
        rule=rule, metric="mse", contender="mine", where=where, what=what, outcome=outcome, **fields
    )
