"""Recognises in the reported numbers the values of one metric, and so judges those numbers by its recording.

A number matches an element of a value, or the mean of an array, if that is printed as the number is, itself
or as a percentage. The fewer digits a number has, the more else must speak for a match.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..judge.expectation import Expectation
from ..judge.finding import Finding
from ..judge.values import Path, entries, form_mismatch, is_text, map_entries, value_of
from ..store import plain
from .batch_values import MEAN_OF_BATCHES, Derived
from .events import CollectiveCalled, Updated
from .judging import MERGED_WRONGLY, NOT_MERGED, ComputedValue, not_judged, wrong
from .labels import are_different_metrics, names_evaluation, names_rank
from .logs import RankLog, RecordedJob
from .numbers import NumberKey, ReportedNumber

NumberId = tuple[int, NumberKey]
"""A number's rank and key."""

_FACTORS = (1, 100)
_SURE_DIGITS, _DIGITS_TO_BLAME = 4, 3
"""With so many significant digits, a number matches a value of an earlier evaluation, or a batch's value."""
_SHORT_RESOLUTION = 1e-3
"""A number such as 0.5 may be exact, and must not match all from 0.45 to 0.55."""
_LARGEST_ARRAY = 10_000
_BY_HAND = (
    "each rank computes the value of its own rows and then calls a collective, so the script may be merging "
    "the values by hand"
)
_MEAN_OF_RANKS = (
    "the number is a mean of the ranks' own values, which differs from the value of all their rows together"
)
_FOR_EACH_ROW = (
    "the number is a mean of one value for each row. That differs from the value of all rows together, but "
    "may be what the script intends"
)


class Match(NamedTuple):
    finding: Finding | None
    """None if the number is no evaluation number after all, but the value of training or of one rank."""
    metric: str
    is_computed: bool
    """Whether a `compute()` gave it, so that a fault in it is that value's too."""
    closeness: tuple[bool, int]
    """Of several matches, that with the greatest counts: one from the same evaluation, then the latest."""


class _Element(NamedTuple):
    path: Path
    place: int | None
    """Its place in the flattened entry, or None for the entry's mean."""
    factor: int = 1

    def of(self, value: Any) -> float | None:
        entry = entries(value).get(self.path)
        if entry is None or is_text(entry) or entry.size <= (self.place or 0):
            return None
        numbers = entry.astype(float).ravel()
        if self.place is None:
            numbers = numbers[~np.isnan(numbers)] if not np.isnan(numbers).all() else numbers
        return self.factor * float(numbers.mean() if self.place is None else numbers[self.place])


class _Candidate(NamedTuple):
    """A value that a rank may have reported."""

    at: int
    value: Any
    judge: Callable[[ReportedNumber, _Element], Finding | None]
    computed: ComputedValue | None = None
    """The result of `compute()` that it is, if it is one."""


@dataclass
class _Candidates:
    """Those of one rank. Of two that are as recent, the one that was added first counts."""

    found: list[_Candidate] = field(default_factory=list)

    def like(self, number: ReportedNumber) -> Iterator[tuple[_Candidate, _Element, int]]:
        """Yield the elements that are printed as this number, the best first, each with its array's size."""
        values, rows = self._table
        for factor in _FACTORS:
            near = np.isclose(factor * values, number.value, 1e-4, number.resolution, equal_nan=True)
            for row in np.flatnonzero(near):
                candidate, element, size = rows[row]
                if candidate.at < number.at and number.could_be(factor * values[row]):
                    yield candidate, element._replace(factor=factor), size

    @cached_property
    def _table(self) -> tuple[NDArray[np.float64], list[tuple[_Candidate, _Element, int]]]:
        values: list[Any] = []
        rows = []
        for candidate in sorted(self.found, key=lambda one: -one.at):
            for path, entry in entries(candidate.value).items():
                if is_text(entry) or not 0 < entry.size <= _LARGEST_ARRAY:
                    continue
                if entry.size > 1:
                    values.append(_Element(path, None).of(candidate.value))
                    rows.append((candidate, _Element(path, None), 1))
                values += entry.ravel().tolist()
                rows += [(candidate, _Element(path, index), entry.size) for index in range(entry.size)]
        return np.array(values, float), rows


@dataclass
class _Unmerged:
    """The ranks' own values, which the script may go on to merge."""

    value: ComputedValue
    exchanged: bool
    """Whether the ranks exchange data right afterwards."""
    true: Any
    """The value of every row once, if that is known."""
    own: list[NumberId] = field(default_factory=list)
    """The numbers that report a rank's own value."""
    merged: bool = False
    """Whether a number reports the true value."""


class Matcher:
    def __init__(self, metric: str, numbers: list[ReportedNumber]) -> None:
        self._metric, self._numbers = metric, numbers
        self._candidates: dict[tuple[int, int], _Candidates] = defaultdict(_Candidates)
        self._unmerged: list[_Unmerged] = []
        self._reported: set[int] = set()
        """The ids of the computed values that an evaluation number matches."""
        self._own_values: list[tuple[ReportedNumber, ComputedValue, _Element]] = []
        """The numbers that match a rank's own value, where the script also computes a merged one."""
        self._calls: dict[int, list[Updated | CollectiveCalled]] = {}

    def add_computed(self, number: int, job: RecordedJob, value: ComputedValue) -> None:
        """Add a value of the job with this number."""
        unmerged = None
        if value.finding and value.finding.cause == NOT_MERGED:
            exchanged = all(self._exchanges(job.ranks[rank], at) for rank, at in value.at.items())
            self._unmerged.append(unmerged := _Unmerged(value, exchanged, value_of(value.finding.expected)))
        for rank, own in value.values.items():
            found, at = self._candidates[number, rank].found, value.at[rank]
            if unmerged and unmerged.exchanged:
                found.append(_Candidate(at, unmerged.true, partial(_as_merged, unmerged)))
                found.append(_Candidate(at, own, partial(_as_own, unmerged), value))
                judge = partial(_as_mean_of_ranks, unmerged)
                found.append(_Candidate(at, _mean_of_ranks(value), judge))
            else:
                found.append(_Candidate(at, own, partial(_as_computed, value), value))

    def add_batch_values(self, number: int, values: Iterable[Derived]) -> None:
        for one in values:
            candidate = _Candidate(one.at, one.value, partial(_as_derived, one))
            self._candidates[number, one.rank].found.append(candidate)

    def match(self) -> dict[NumberId, Match]:
        """Judge the numbers that match, and settle the findings of values that may be merged by hand."""
        matches: dict[NumberId, Match] = {}
        together = Counter((one.job, one.rank, one.since) for one in self._numbers)
        for number in (_with_exact_short_value(one) for one in self._numbers if not one.of_training):
            if match := self._match(number, together[number.job, number.rank, number.since]):
                matches[number.rank, number.key] = match
        for one in self._unmerged:
            if one.value.finding and one.exchanged and (one.merged or not one.own):
                matches |= {own: matches[own]._replace(finding=None) for own in one.own}
                settled = wrong(one.value.row_faults) if one.value.row_faults else not_judged(_BY_HAND)
                one.value.finding = replace(settled, rank_values=one.value.finding.rank_values)
        matches |= self._own_values_in_place_of_merged()
        self._drop_training_values()
        return matches

    def _own_values_in_place_of_merged(self) -> dict[NumberId, Match]:
        """Blame a number that gives one rank's value as the result, where no number gives the merged one."""
        matches = {}
        for number, value, element in self._own_values:
            if value.unmerged and not any(id(one) in self._reported for one in value.merged):
                finding = _as_computed(replace(value, finding=value.unmerged), number, element)
                true = element.of(value_of(value.unmerged.expected))
                if true is None or not number.could_be(true):
                    closeness = True, value.at[number.rank]
                    matches[number.rank, number.key] = Match(finding, self._metric, False, closeness)
        return matches

    def _drop_training_values(self) -> None:
        """Take back the findings on values that are reported as training metrics alone."""
        for number in (_with_exact_short_value(one) for one in self._numbers if one.of_training):
            for candidate, _, size in self._candidates[number.job, number.rank].like(number):
                is_this = candidate.at > number.since and size == 1
                if is_this and candidate.computed and id(candidate.computed) not in self._reported:
                    candidate.computed.finding = None
                    break

    def _match(self, number: ReportedNumber, neighbours: int) -> Match | None:
        """`neighbours` is how many numbers its rank reports for the same evaluation."""
        is_sure = number.digits >= _SURE_DIGITS
        is_round = float(f"{number.value:.2g}") == number.value  # Two metrics may well both be 1 or 0.75.
        for candidate, element, size in self._candidates[number.job, number.rank].like(number):
            is_recent = candidate.at > number.since
            if not (is_recent or (is_sure and candidate.computed)):
                continue
            if not is_sure and size > 2 * neighbours:
                continue
            if is_round and are_different_metrics(number.label, f"{self._metric.split()[0]} {element.path}"):
                continue
            finding = candidate.judge(number, element)
            if candidate.computed and candidate.computed.unmerged and not names_rank(number.line):
                self._own_values.append((number, candidate.computed, element))
            if finding is None and names_evaluation(number.label):
                continue
            self._reported.add(id(candidate.computed))
            return Match(finding, self._metric, bool(candidate.computed), (is_recent, candidate.at))
        return None

    def _exchanges(self, log: RankLog, at: int) -> bool:
        """Tell whether a rank calls a collective after this place, before it updates any metric."""
        if id(log) not in self._calls:
            calls = (one for one in log.timeline if isinstance(one, Updated | CollectiveCalled))
            self._calls[id(log)] = [
                one for one in calls if isinstance(one, CollectiveCalled) or not one.metric.is_function
            ]
        following = bisect_right(self._calls[id(log)], at, key=lambda call: call.at)
        return any(
            isinstance(one, CollectiveCalled) for one in self._calls[id(log)][following : following + 1]
        )


def _with_exact_short_value(number: ReportedNumber) -> ReportedNumber:
    if number.digits > 1:
        return number
    return replace(number, resolution=min(number.resolution, _SHORT_RESOLUTION))


def _as_computed(value: ComputedValue, number: ReportedNumber, element: _Element) -> Finding | None:
    if not (finding := value.finding):
        return None
    expected = plain(element.of(value_of(finding.expected)))
    if finding.status == "pass" and expected is None and finding.left_out:
        return not_judged("the metric gives another value each time, even on the same rows")
    return replace(finding, expected=expected, left_out=[], error=None)


def _as_own(unmerged: _Unmerged, number: ReportedNumber, element: _Element) -> Finding | None:
    unmerged.own.append((number.rank, number.key))
    return _as_computed(unmerged.value, number, element)


def _as_merged(unmerged: _Unmerged, number: ReportedNumber, element: _Element) -> Finding:
    unmerged.merged = True
    if unmerged.value.doubt:
        return not_judged(unmerged.value.doubt)
    return Finding("pass", expected=plain(element.of(unmerged.true)))


def _as_mean_of_ranks(unmerged: _Unmerged, number: ReportedNumber, element: _Element) -> Finding:
    expected = plain(element.of(unmerged.true))
    if expected is None or number.digits < _DIGITS_TO_BLAME:
        return not_judged(_BY_HAND)
    return wrong(unmerged.value.row_faults or {MERGED_WRONGLY: _MEAN_OF_RANKS}, expected=expected)


def _mean_of_ranks(value: ComputedValue) -> Any:
    first, *others = value.values.values()
    if any(form_mismatch(other, first) for other in others) or any(map(is_text, entries(first).values())):
        return None
    return map_entries(lambda path, _: np.mean([entries(one)[path] for one in (first, *others)], 0), first)


def _as_derived(derived: Derived, number: ReportedNumber, element: _Element) -> Finding:
    compared = []

    def fits(expectation: Expectation) -> bool:
        compared.append(expected := element.of(expectation.value))
        tolerance = max(expectation.tolerance, expectation.wider.get(element.path, 0.0))
        return expected is not None and number.could_be(expected, tolerance)

    finding = derived.audit().derived(derived.rank, fits, derived.fault)
    if None in compared:
        return not_judged("the metric gives another value each time, even on the same rows")
    if finding.cause == MEAN_OF_BATCHES and derived.for_each_row:
        return not_judged(_FOR_EACH_ROW)
    if finding.failed and number.digits < _DIGITS_TO_BLAME:
        return not_judged(
            finding.reason, "but the number has too few digits to be sure of that, so print more"
        )
    return replace(finding, expected=plain(element.of(derived.audit().true_value())))
