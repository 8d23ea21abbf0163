"""Chooses the next comparison to make, from the evidence so far.

Bisection alone sees nothing in a range whose ends are alike, so a survey first probes commits all along it.
Probes only steer. Where two of them leave doubt, the two commits are compared directly: by a retiming if the
doubt is due to noise. A commit is named only by a whole comparison with its parent that is made afresh. So a
wrong turn costs time, and blames nobody.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Literal, NamedTuple

from ...analysis.estimates import ALPHA, Mean
from ...store.history import Place
from .evidence import Evidence, Level, Pair, Reading, has_changed, lies_within, seems_changed, stands_out

SURVEY = 12
"""The probes that are spread over the suspects before any change has been seen."""

# Two times are alike if they differ by less than this share of the threshold...
_ALIKE = 0.6
# ...and are exact enough to rule out this many times the threshold.
_RULED_OUT = 2.0

Difference = Literal["alike", "unclear", "different"]
Purpose = Literal["ends", "survey", "bisection", "doubt", "retiming", "confirmation", "settling", "drift"]


class Wanted(NamedTuple):
    base: int
    commit: int
    purpose: Purpose
    checks: int = 1
    """The number of checks that share one chance of a false alarm."""
    only: frozenset[tuple[str, str]] = frozenset()
    """For a retiming, the cases and contenders to time."""

    @property
    def full(self) -> bool:
        return self.purpose not in ("survey", "bisection")

    @property
    def brief(self) -> bool:
        return self.purpose in ("doubt", "retiming", "confirmation")

    @property
    def share_of_budget(self) -> float:
        """Noise may call for a brief comparison after each probe of the survey, so they share one budget."""
        if self.brief:
            return 1 / SURVEY
        return 1.0 if self.full else 0.0


def next_comparison(evidence: Evidence, asked: Pair, *, every_commit: bool = False) -> Wanted | None:
    """Return the comparison to make next, or None if the search has ended. `asked` decides the exit code."""
    stages = chain(
        [Wanted(*asked, "ends"), Wanted(0, evidence.last, "survey")],
        _survey(evidence, every_commit),
        _last_usable(evidence),
        _steps(evidence),
        (Wanted(*step.pair, "settling") for step in evidence.unsettled),
        _drifts(evidence),
    )
    for wanted in stages:
        if not _is_made(wanted, evidence):
            if wanted.purpose in ("ends", "retiming"):
                return wanted
            # Any suspect may be checked, and noise must not name even one.
            return wanted._replace(checks=max(len(evidence.suspects), 1))
    return None


def _is_made(wanted: Wanted, evidence: Evidence) -> bool:
    if not wanted.full:
        return wanted.commit in evidence.probes
    if wanted.only:
        retiming = evidence.retimings.get((wanted.base, wanted.commit))
        return retiming is not None and wanted.only.issubset(retiming.only)
    made = evidence.full.get((wanted.base, wanted.commit))
    if made is None or (made.brief and not wanted.brief):
        return False
    # One that shared its error rate is slower to fail than `check`, and so cannot give the exit code.
    return wanted.purpose != "ends" or made.checks == 1


def _survey(evidence: Evidence, every_commit: bool) -> Iterator[Wanted]:
    longest = 0 if every_commit else len(evidence.suspects) // (SURVEY + 1)
    for _, between in evidence.gaps(0, evidence.last):
        if len(between) > longest:
            parts = math.ceil((len(between) + 1) / (longest + 1))
            yield Wanted(0, between[(len(between) + 1) // parts - 1], "survey")


def _last_usable(evidence: Evidence) -> Iterator[Wanted]:
    """If the range ends in commits that cannot be used, find the last one that can."""
    if evidence.usable[-1] < evidence.last:
        for (first, _), between in evidence.gaps(evidence.usable[-1], evidence.last):
            if first == evidence.usable[-1]:
                yield _middle(between)


def _steps(evidence: Evidence) -> Iterator[Wanted]:
    noisy: dict[Pair, set[tuple[str, str]]] = defaultdict(set)
    for place, readings in evidence.readings.items():
        for pair in pairwise(readings):
            difference = _difference(readings[pair[0]], readings[pair[1]])
            if difference != "different" and _shows_change(evidence, pair, place):
                difference = "different"
            if difference == "unclear" and all(isinstance(readings[one], Level) for one in pair):
                noisy[pair].add((place.where, place.contender))
            elif difference != "alike":
                yield from _narrow_down(evidence, pair, place, difference)
    # These come last, since narrowing down another check may split the pair, or compare it in full.
    for (base, commit), timings in noisy.items():
        suspects = evidence.suspects_in(base, commit)
        if suspects and evidence.full.keys().isdisjoint([(base, commit), (suspects[0] - 1, commit)]):
            yield Wanted(base, commit, "retiming", only=frozenset(timings))


def _narrow_down(evidence: Evidence, pair: Pair, place: Place, difference: Difference) -> Iterator[Wanted]:
    base, commit = pair
    suspects = evidence.suspects_in(base, commit)
    if between := evidence.still_to_probe(base, commit):
        yield _middle(between) if difference == "different" else Wanted(base, commit, "doubt")
    elif suspects:
        parent = suspects[0] - 1
        yield Wanted(parent, commit, "confirmation")
        # If that does not confirm it, the change may lie in the commits that were skipped before the parent.
        if (
            difference == "different"
            and parent > base
            and not _shows_change(evidence, (parent, commit), place)
        ):
            yield Wanted(0, parent, "bisection")
    elif difference == "different":
        yield Wanted(base, commit, "doubt")


def _middle(suspects: list[int]) -> Wanted:
    return Wanted(0, suspects[len(suspects) // 2], "bisection")


def _difference(earlier: Reading, later: Reading) -> Difference:
    if earlier is None or later is None:
        return "unclear"
    if isinstance(earlier, str) or isinstance(later, str):
        return "alike" if earlier == later else "different"
    change, limit = _change(earlier, later)
    if stands_out(change, limit):
        return "different"
    if abs(change.value) <= _ALIKE * limit and abs(change.value) + change.margin(ALPHA) <= _RULED_OUT * limit:
        return "alike"
    return "unclear"


def _change(earlier: Level, later: Level) -> tuple[Mean, float]:
    """Return the logarithms of the ratio of two times, and of the smallest ratio that counts."""
    return later.mean.minus(earlier.mean), math.log1p(max(earlier.threshold, later.threshold))


def _shows_change(evidence: Evidence, pair: Pair, place: Place) -> bool:
    """Tell whether a full comparison or a retiming of the pair seems to show a change in the place's case."""
    comparison = evidence.full.get(pair) or evidence.retimings.get(pair)
    observations = comparison.observations if comparison else []
    return any(
        seems_changed(one)
        for one in observations
        if (one.place.subject, one.where) == (place.subject, place.where)
    )


def _drifts(evidence: Evidence) -> Iterator[Wanted]:
    known = {(drift.observation.place, drift.outcome) for drift in evidence.drifts}
    for place, readings in evidence.readings.items():
        if None in readings.values() and evidence.suspects_in(min(readings), max(readings)):
            yield Wanted(min(readings), max(readings), "drift")
        for outcome, sign in (("slower", 1), ("faster", -1)):
            if (place, outcome) not in known and (pair := _largest_drift(evidence, place, sign)):
                yield Wanted(*pair, "drift")
    # A retiming names nothing, so a change that it shows and no step explains needs a whole comparison.
    for pair, retiming in evidence.retimings.items():
        explained = {
            step.observation.place.subject
            for step in evidence.steps
            if lies_within(step.pair, pair) and step.ratio
        }
        if any(has_changed(one) and one.place.subject not in explained for one in retiming.observations):
            yield Wanted(*pair, "drift")
    # Noise may have made a small step look like no change. Before it passes as drift, look at it again.
    for drift in evidence.drifts:
        place, (first, last) = drift.observation.place, drift.pair
        levels = {commit: one for commit, one in _levels(evidence, place).items() if first <= commit <= last}
        size = math.log(drift.ratio.value) if drift.ratio else math.inf
        for pair in pairwise(levels):
            if _change(levels[pair[0]], levels[pair[1]])[0].value / size > 0.5:
                yield from _narrow_down(evidence, pair, place, "different")


def _largest_drift(evidence: Evidence, place: Place, sign: int) -> Pair | None:
    """Find the probes between which a time rises most, apart from its steps. A `sign` of -1 finds a fall."""
    levels = _levels(evidence, place)
    heights = {
        commit: sign * evidence.without_steps(level.mean, place, (0, commit)).value
        for commit, level in levels.items()
    }
    lowest, rises = 0, {}
    for commit, height in heights.items():
        if height > heights[lowest]:
            rises[lowest, commit] = height - heights[lowest]
        else:
            lowest = commit
    if not rises:
        return None
    pair = max(rises, key=rises.__getitem__)
    change, limit = _change(levels[pair[0]], levels[pair[1]])
    # The pair is the most extreme of many, so it needs more evidence than one that was chosen beforehand.
    margin = evidence.without_steps(change, place, pair).margin(ALPHA / len(levels))
    return pair if rises[pair] > max(limit, margin) else None


def _levels(evidence: Evidence, place: Place) -> dict[int, Level]:
    return {commit: one for commit, one in evidence.readings.get(place, {}).items() if isinstance(one, Level)}
