"""Gathers the rows that all ranks were given in an epoch, and asks the reference for their expected value."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch

from ..catalog.totals import Tally, add_up
from ..errors import UsageError
from ..inputs.batch import Batch, Rows, concatenate, join_rows, map_leaves
from ..inputs.own import digest, plain_copy
from ..inputs.pieces import cut
from ..inputs.samples import Samples
from ..inputs.tensors import float_types, narrowest, to_numpy
from ..judge.differences import elements_at, largest_differences
from ..judge.expectation import Expectation
from ..judge.finding import Finding, judge_value
from ..judge.other_definitions import AnyDefinition, ChosenDefinition
from ..judge.row_order import over_ranks
from ..judge.values import without
from ..launch import Rank
from ..plugins import registry
from ..store import Case, plain
from ..workloads.repeats import count_repeats, sample_epoch
from ..workloads.specs import OWN_BATCHES, SPECS
from .outcome import Unjudged

T = TypeVar("T")

# A workload that repeats itself needs one entry for each epoch. One that does not would fill any cache.
_MOST_CACHED = 4


@dataclass(frozen=True)
class Expected:
    """The expectation for an epoch and, if a sampler padded it, the one for the rows without the padding."""

    expectation: Expectation
    unpadded: Expectation | None = None
    repeated_rows: int | None = field(default=None, kw_only=True)

    def judge(self, value: Any, tolerance: float | None = None) -> Finding:
        if not self.expectation.defined:
            return Finding(
                "skipped", reason=f"these rows give the metric no agreed value: {self.expectation.undefined}"
            )
        unpadded = self.unpadded and self.unpadded.loosened(tolerance)
        finding = judge_value(value, self.expectation.loosened(tolerance), unpadded)
        if finding.status == "wrong":
            finding = self._with_difference(finding, value)
        if isinstance(self.expectation, AnyDefinition):
            finding = replace(finding, definition=self.expectation.followed(value))
            if finding.definition and isinstance(self.unpadded, AnyDefinition):
                finding = replace(finding, unpadded=plain(self.unpadded.definitions[finding.definition]))
        return replace(finding, repeated_rows=self.repeated_rows)

    def _with_difference(self, finding: Finding, value: Any) -> Finding:
        """Add what the table of values needs to show how a wrong value differs."""
        right = self.expectation
        places = largest_differences(without(value, right.left_out), right.value)
        return replace(
            finding,
            elements=elements_at(value, places),
            expected_elements=elements_at(right.value, places),
            other_definition=right.followed(value) if isinstance(right, ChosenDefinition) else None,
        )


ExpectedCache = dict[str, Expected]
"""Its keys are digests of all ranks' inputs, so a value is never applied to other rows than its own."""


@dataclass(frozen=True)
class _RankInputs:
    """What one rank sends of its inputs: the batches, or their tally where the reference can add those up."""

    given: list[Batch] | Tally
    unpadded: list[Batch] | Tally
    dtypes: set[str]
    padded_rows: int
    samples: Samples | None
    """A few values of each row, if the workload is a user's."""


class Gatherer:
    """All ranks call it together and hold the same cache, so they agree on when to gather."""

    def __init__(self, rank: Rank, case: Case, known: ExpectedCache) -> None:
        self.cache = dict(known)
        self._rank = rank
        self._case = case
        self._last: tuple[Sequence[Batch], Expected] | None = None

    def expected(self, inputs: Sequence[Batch], padded_rows: int) -> Expected:
        # A recorder makes a new list for each epoch unless its batches are fixed.
        if self._last is None or self._last[0] is not inputs:
            self._rank.note("the reference")
            self._last = inputs, self._look_up(inputs, padded_rows)
        return self._last[1]

    def _look_up(self, inputs: Sequence[Batch], padded_rows: int) -> Expected:
        key = " ".join(self._rank.gather(_digest(inputs, padded_rows)))
        if key not in self.cache:
            with _naming_the_axis(self._case):
                given = _to_send(self._case, inputs, padded_rows, self._rank.note)
            ranks = self._rank.gather(given)
            self._rank.note("the reference")
            self.cache[key] = self._rank.broadcast(
                _ask_reference(self._case, ranks) if self._rank.index == 0 else None
            )
            if len(self.cache) > _MOST_CACHED:
                del self.cache[next(iter(self.cache))]
        return self.cache[key]


class InputSender:
    """For a metric with no reference: sends each value to the supervisor, with the inputs if they are new."""

    def __init__(self) -> None:
        self._last: tuple[Sequence[Batch] | None, str] = None, ""

    def unjudged(self, value: Any, inputs: Sequence[Batch], padded_rows: int) -> Unjudged:
        last_inputs, last_key = self._last
        key = last_key if inputs is last_inputs else _digest(inputs, padded_rows)
        self._last = inputs, key
        if key == last_key:
            return Unjudged(value, key, None, padded_rows)
        distinct = {id(batch): batch for batch in inputs}
        rows = {key: Rows.of(plain_copy(batch, "a batch"), split=False) for key, batch in distinct.items()}
        return Unjudged(value, key, [rows[id(batch)] for batch in inputs], padded_rows)


def _each_once(function: Callable[[Batch], T], batches: Sequence[Batch]) -> list[T]:
    """Map the batches. One that is repeated is one object, so it is converted and sent once."""
    results = {key: function(batch) for key, batch in {id(batch): batch for batch in batches}.items()}
    return [results[id(batch)] for batch in batches]


def _digest(inputs: Sequence[Batch], padded_rows: int) -> str:
    return digest([padded_rows, *_each_once(lambda batch: digest(map_leaves(_hashed, batch)), inputs)])


def _hashed(leaf: Any) -> Any:
    """Stand in for a tensor with its type, shape and hash, without a copy of the whole."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    parts = [digest(to_numpy(piece)) for (piece,), _ in cut((torch.atleast_1d(leaf),), leaf.ndim)]
    return digest([str(leaf.dtype), tuple(leaf.shape), *parts])


def _to_send(
    case: Case, inputs: Sequence[Batch], padded_rows: int, note: Callable[[str], None]
) -> _RankInputs:
    definition, dtypes = registry.find_definition(case.metric.name), float_types(list(inputs))
    params = definition.resolve(case.params)

    def tally(batch: Batch) -> Tally:
        note("the reference")
        return definition.tally(batch, params, narrowest(dtypes))

    def copy(batch: Batch) -> Batch:
        return definition.kind.in_usual_form(to_numpy(batch))

    def convert(batches: Sequence[Batch]) -> list[Batch] | Tally:
        return add_up(_each_once(tally, batches)) if definition.summed else _each_once(copy, batches)

    given = convert(inputs)
    unpadded = convert(without_padding(inputs, padded_rows)) if padded_rows else given
    return _RankInputs(given, unpadded, dtypes, padded_rows, sample_epoch(inputs) if is_users(case) else None)


@contextmanager
def _naming_the_axis(case: Case) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if case.workload in SPECS or case.num_classes is None:
            raise
        raise UsageError(f"{error}. The case takes num_classes from [axes] in the config.") from None


def _ask_reference(case: Case, ranks: list[_RankInputs]) -> Expected:
    definition = registry.find_definition(case.metric.name)
    params = definition.resolve(case.params)
    dtype = narrowest(set().union(*(one.dtypes for one in ranks)))

    def expect(sent: list[Any]) -> Expectation:
        if not any(sent):
            raise UsageError("no rank got a batch. A workload's function must start afresh at each call.")
        if definition.summed:
            return definition.expect_tally(add_up(sent), params, dtype)
        return over_ranks(of_batches, [[Rows.of(one, split=False) for one in own] for own in sent])

    def of_batches(batches: Sequence[Rows]) -> Expectation:
        rows = _join([one.expand() for one in batches], concatenate if definition.flat_rows else join_rows)
        with _naming_the_axis(case):
            return definition.expect(rows, params, dtype)

    expectation = expect([one.given for one in ranks])
    # A sweep may pass through a size without a value, but a user's data or reference must not go unchecked.
    if not expectation.defined and not (definition.known_limits and _is_synthetic(case)):
        raise UsageError(f"{case.metric.label} has no value on {case.workload}: {expectation.undefined}")
    padded = sum(one.padded_rows for one in ranks)
    samples = [one.samples for one in ranks if one.samples is not None]
    true = expect([one.unpadded for one in ranks]) if padded else expectation if case.padding else None
    return Expected(expectation, true, repeated_rows=repeated_rows(case, padded, samples, dtype))


def repeated_rows(case: Case, padded: int, samples: Sequence[Samples], dtype: str) -> int | None:
    """Count an epoch's repeated rows. Return None if there is none, and no padding was asked for."""
    repeated = max(padded, count_repeats(samples, dtype) if samples else 0)
    return repeated if repeated or case.padding else None


def is_users(case: Case) -> bool:
    """Tell whether a user's code makes the rows. The shipped workloads repeat rows on purpose, or say so."""
    return case.workload not in SPECS


def _is_synthetic(case: Case) -> bool:
    return case.workload in SPECS and not case.predictions and case.workload != OWN_BATCHES


def _join(batches: list[Batch], join: Callable[[list[Batch]], Batch]) -> Batch:
    try:
        return join(batches)
    except (ValueError, KeyError) as error:
        raise UsageError(f"batches may differ only in their first dimension, the rows: {error}") from None


def without_padding(batches: Sequence[Batch], padded_rows: int) -> list[Batch]:
    """Drop the last rows, which are the sampler's padding."""
    kept = list(batches)
    while padded_rows > 0 and kept:
        last = Rows.of(kept.pop())
        if len(last) > padded_rows:
            kept.append(last.select(slice(-padded_rows)).listed())
        padded_rows -= len(last)
    return kept
