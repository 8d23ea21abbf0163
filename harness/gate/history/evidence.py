"""What a set of comparisons shows: each check's readings along the range, the steps, and the drifts."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from ...analysis.estimates import ALPHA, Estimate, Mean
from ...analysis.looks import LOOKS
from ...store.history import Comparison, Observation, Place
from ..result import CheckOutcome
from ..slowdowns import DecisionRule

Pair = tuple[int, int]
"""The numbers of an earlier and a later commit."""


class Level(NamedTuple):
    """A time, as the logarithm of its ratio to the start's."""

    mean: Mean
    threshold: float


Reading = Level | str | None
"""What a probe shows of one check: a time, the state of a verdict or a count, or None for a case that passes
but cannot be timed against the start. Only comparing two such commits directly tells whether they differ."""

_AS_THE_START = Level(Mean(0.0, 0.0, math.inf), 0.0)


@dataclass(frozen=True)
class Finding:
    """One check that differs between two commits."""

    pair: Pair
    observation: Observation
    outcome: str
    ratio: Estimate | None


class Evidence:
    def __init__(
        self, changed_files: Sequence[Collection[str]], made: Sequence[tuple[Pair, Comparison]]
    ) -> None:
        """`changed_files` has what each commit changed. A pair's later comparison replaces its earlier."""
        comparisons = {pair: one for pair, one in made if not one.only}
        self.retimings = {pair: one for pair, one in made if one.only}
        self._changed_files = changed_files
        self.last = len(changed_files) - 1
        self.probes = {commit: one for (base, commit), one in sorted(comparisons.items()) if base == 0}
        self.usable = [0, *(commit for commit, probe in self.probes.items() if not probe.problem)]
        self.full = {pair: one for pair, one in sorted(comparisons.items()) if one.full}
        self.used = {file for _, comparison in made for file in comparison.used}

    @cached_property
    def suspects(self) -> list[int]:
        # git names a changed submodule by its folder.
        paths = self.used | {str(folder) for file in self.used for folder in PurePosixPath(file).parents}
        commits = range(1, self.last + 1)
        found = {commit for commit in commits if not paths.isdisjoint(self._changed_files[commit])}
        # A compiler or a subprocess may read files unseen. A change with no suspect shows that one has.
        unexplained = [
            range(base + 1, commit + 1)
            for (base, commit), comparison in self.full.items()
            if found.isdisjoint(range(base + 1, commit + 1))
            and any(map(has_changed, comparison.observations))
        ]
        return sorted(found | {one for commits in unexplained for one in commits if self._changed_files[one]})

    def suspects_in(self, base: int, commit: int) -> list[int]:
        return [one for one in self.suspects if base < one <= commit]

    def gaps(self, base: int, commit: int) -> Iterator[tuple[Pair, list[int]]]:
        """Yield each pair of neighbouring probes between two commits, with the suspects that lie between."""
        inner = (one for one in self.probes if base < one < commit)
        for first, second in pairwise([base, *inner, commit]):
            if between := self.suspects_in(first, second - 1):
                yield (first, second), between

    def still_to_probe(self, base: int, commit: int) -> list[int]:
        """List suspects whose probe could narrow down a change between two neighbouring readings.

        The probes in between have no such reading. Between two that are broken, all is taken to be broken.
        """
        for ends, between in self.gaps(base, commit):
            if not all(base < end < commit and end in self.usable for end in ends):
                return between
        return []

    @cached_property
    def readings(self) -> dict[Place, dict[int, Reading]]:
        """Each check's reading at each commit that has one, in the commits' order."""
        seen: dict[Place, dict[int, Reading]] = defaultdict(dict)
        measured: dict[Place, set[int]] = defaultdict(set)
        for commit, probe in self.probes.items():
            for one in probe.observations:
                if (reading := _reading(one)) is not None:
                    seen[one.place][commit] = reading
                    measured[_whole_case(one.place)].add(commit)
        found = {}
        for place, readings in seen.items():
            # A check is absent where neither side has the case, and that of reset() until it has grown.
            commits = self.usable if place.rule == "correctness" else {0, *measured[_whole_case(place)]}
            unchanged = _AS_THE_START if place.rule == "time" else ""
            found[place] = {commit: readings.get(commit, unchanged) for commit in sorted(commits)}
        for commit, probe in self.probes.items():
            for one in probe.observations:
                case = _whole_case(one.place._replace(rule="time"))
                if one.passes and commit > max(measured[case], default=0):
                    found.setdefault(case, {})[commit] = None
        return found

    def is_narrowed_down(self, pair: Pair, place: Place) -> bool:
        """Tell whether no further comparison could say more exactly where in the pair a check changed."""
        base, commit = pair
        if base + 1 not in self.suspects or self.still_to_probe(base, commit):
            return False
        inner = [one for one in self.usable if base < one < commit]
        if place.rule == "correctness":
            return not inner
        readings = (self.readings.get(one, {}) for one in (place, _whole_case(place._replace(rule="time"))))
        return not any(one in known for known in readings for one in inner)

    @cached_property
    def steps(self) -> list[Finding]:
        return [finding for finding in self._narrowed_down if has_changed(finding.observation)]

    @cached_property
    def unsettled(self) -> list[Finding]:
        """The timings that seem to have a step, but stayed inconclusive."""
        named = {_subject(finding) for finding in self.steps if finding.ratio}
        return [
            finding
            for finding in self._narrowed_down
            if seems_changed(finding.observation) and _subject(finding) not in named
            if finding.outcome == "inconclusive"
        ]

    @cached_property
    def step_sizes(self) -> dict[Place, dict[Pair, Mean]]:
        """How each timing changed at the steps of its implementation, also if that was not conclusive."""
        subjects = {_subject(finding) for finding in (*self.steps, *self.unsettled) if finding.ratio}
        sizes: dict[Place, dict[Pair, Mean]] = defaultdict(dict)
        for finding in self._narrowed_down:
            if (log_ratio := finding.observation.log_ratio) and _subject(finding) in subjects:
                sizes[finding.observation.place][finding.pair] = Mean(*log_ratio)
        return sizes

    def without_steps(self, change: Mean, place: Place, pair: Pair) -> Mean:
        """Take the steps that lie within the pair out of a timing's change between its commits."""
        sizes = self.step_sizes.get(place, {}).items()
        inside = (size for step, size in sizes if lies_within(step, pair))
        return reduce(Mean.minus, inside, change)

    @cached_property
    def drifts(self) -> list[Finding]:
        """Each timing's largest rise and largest fall that the steps do not explain."""
        largest: dict[tuple[Place, CheckOutcome], tuple[float, Finding]] = {}
        for pair, comparison in self.full.items():
            timings = [(one, Mean(*one.log_ratio)) for one in comparison.observations if one.log_ratio]
            for one, change in timings:
                rule = DecisionRule(one.threshold, len(timings) * comparison.checks, LOOKS)
                rest = self.without_steps(change, one.place, pair)
                outcome = rule.decide(rest, one.threshold)
                if outcome in ("slower", "faster") and pair not in self.step_sizes.get(one.place, {}):
                    found = abs(rest.value), Finding(pair, one, outcome, rule.ratio(rest, outcome))
                    known = largest.get((one.place, outcome), found)
                    largest[one.place, outcome] = max(known, found, key=lambda each: each[0])
        return [finding for _, finding in largest.values()]

    @cached_property
    def _narrowed_down(self) -> list[Finding]:
        found = [
            Finding(
                pair, one, one.outcome, Estimate(one.ratio.value, one.ratio.interval) if one.ratio else None
            )
            for pair, comparison in self.full.items()
            for one in comparison.observations
            if (one.state or one.log_ratio) and self.is_narrowed_down(pair, one.place)
        ]
        changes = [finding for finding in found if finding.ratio and seems_changed(finding.observation)]
        return [finding for finding in found if not (finding.ratio and _is_seen_twice(finding, changes))]


def lies_within(inner: Pair, outer: Pair) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _is_seen_twice(timing: Finding, changes: list[Finding]) -> bool:
    """Tell whether a comparison of another pair accounts better for this timing's change.

    Commits that fail a scenario are not timed against the start, so a comparison reaches back over them. But
    they are timed against the commit that mends them, and then two comparisons show that commit's step.
    """
    changes = [one for one in changes if one.observation.place.subject == timing.observation.place.subject]
    conclusive = {one.pair for one in changes if has_changed(one.observation)}
    if any(lies_within(pair, timing.pair) for pair in conclusive - {timing.pair}):
        return True
    wider = (one for one in changes if one.pair != timing.pair and lies_within(timing.pair, one.pair))
    return timing.pair not in conclusive and any(wider)


def has_changed(observation: Observation) -> bool:
    return bool(observation.state) or observation.outcome in ("slower", "faster")


def seems_changed(observation: Observation) -> bool:
    """Like `has_changed`, but also true of an inconclusive timing that `stands_out`."""
    log_ratio, limit = observation.log_ratio, math.log1p(observation.threshold)
    return has_changed(observation) or (log_ratio is not None and stands_out(Mean(*log_ratio), limit))


def stands_out(change: Mean, limit: float) -> bool:
    """Tell whether a change is beyond the limit, and would be significant if it were the only one tested."""
    return abs(change.value) > max(limit, change.margin(ALPHA / 2))


def _reading(observation: Observation) -> Reading:
    if observation.log_ratio:
        return Level(Mean(*observation.log_ratio), observation.threshold)
    return observation.state


def _whole_case(place: Place) -> Place:
    return place._replace(what="")


def _subject(finding: Finding) -> tuple[Pair, str, str]:
    return finding.pair, finding.observation.metric, finding.observation.contender
