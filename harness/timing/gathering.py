"""Gathers the rows that all ranks were given in an epoch, and asks the oracle for their expected value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..catalog import Expectation
from ..errors import UsageError
from ..inputs.batch import Batch, Rows, concatenate, join_rows, map_leaves
from ..inputs.own import digest, plain_copy
from ..inputs.tensors import float_types, narrowest, to_numpy
from ..launch import Rank
from ..oracle import Oracle
from ..plugins import registry
from ..store import Case, plain
from ..workloads.specs import OWN_BATCHES, SPECS
from .outcome import Unjudged, ValueCheck

# A workload that repeats itself needs one entry for each epoch. One that does not would fill any cache.
_MOST_CACHED = 4


@dataclass(frozen=True)
class Expected:
    """The expectation for an epoch and, if a sampler padded it, the true value without the padding."""

    expectation: Expectation
    unpadded: Any = None
    padding_error: float | None = None

    def judge(self, value: Any, tolerance: float | None = None) -> ValueCheck:
        if not self.expectation.defined:
            reason = f"these rows give the metric no agreed value: {self.expectation.undefined}"
            return ValueCheck("skipped", reason)
        comparison = self.expectation.loosened(tolerance).compare(value)
        return ValueCheck(
            "pass" if comparison.passed else "wrong",
            comparison.reason,
            comparison.error,
            plain(value),
            plain(self.expectation.value),
            self.unpadded,
            self.padding_error,
        )


ExpectedCache = dict[str, Expected]
"""Its keys are digests of all ranks' inputs, so a value is never applied to other rows than its own."""


@dataclass(frozen=True)
class _RankInputs:
    """One rank's inputs. A batch that is repeated is one object, so it is copied and sent once."""

    batches: list[Batch]
    padded_rows: int
    dtypes: set[str]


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
            self._last = inputs, self._look_up(_copy_inputs(inputs, padded_rows))
        return self._last[1]

    def _look_up(self, given: _RankInputs) -> Expected:
        key = " ".join(self._rank.gather(_digest(given)))
        if key not in self.cache:
            ranks = self._rank.gather(given)
            self._rank.note("the reference")
            self.cache[key] = self._rank.broadcast(
                _ask_oracle(self._case, ranks) if self._rank.index == 0 else None
            )
            if len(self.cache) > _MOST_CACHED:
                del self.cache[next(iter(self.cache))]
        return self.cache[key]


class InputSender:
    """For a metric with no reference: sends each value to the supervisor, with the inputs if they are new."""

    def __init__(self) -> None:
        self._last: tuple[Sequence[Batch] | None, str] = None, ""

    def unjudged(self, value: Any, inputs: Sequence[Batch]) -> Unjudged:
        last_inputs, last_key = self._last
        key = last_key if inputs is last_inputs else _digest(_copy_inputs(inputs, 0))
        self._last = inputs, key
        if key == last_key:
            return Unjudged(value, key, None)
        distinct = {id(batch): batch for batch in inputs}
        rows = {key: Rows.of(plain_copy(batch, "a batch"), split=False) for key, batch in distinct.items()}
        return Unjudged(value, key, [rows[id(batch)] for batch in inputs])


def _copy_inputs(inputs: Sequence[Batch], padded_rows: int) -> _RankInputs:
    distinct = {id(batch): batch for batch in inputs}
    arrays = {key: to_numpy(batch) for key, batch in distinct.items()}
    return _RankInputs(
        [arrays[id(batch)] for batch in inputs], padded_rows, float_types([*distinct.values()])
    )


def _digest(given: _RankInputs) -> str:
    digests = {key: digest(batch) for key, batch in {id(batch): batch for batch in given.batches}.items()}
    return digest([given.padded_rows, sorted(given.dtypes), *(digests[id(batch)] for batch in given.batches)])


def _ask_oracle(case: Case, ranks: list[_RankInputs]) -> Expected:
    definition = registry.find_definition(case.metric.name)
    params = definition.resolve(case.params)
    dtype = narrowest(set().union(*(given.dtypes for given in ranks)))

    def expect(batches: list[Batch]) -> Expectation:
        rows = _join(batches, concatenate if definition.catalogued else join_rows)
        try:
            return Oracle(definition).expect(rows, params, dtype)
        except UsageError as error:
            if case.workload in SPECS or case.num_classes is None:
                raise
            raise UsageError(f"{error}. The case takes num_classes from [axes] in the config.") from None

    expectation = expect([batch for given in ranks for batch in given.batches])
    # A sweep may pass through a size without a value, but a user's data or reference must not go unchecked.
    if not expectation.defined and not (definition.catalogued and _is_synthetic(case)):
        raise UsageError(f"{case.metric.label} has no value on {case.workload}: {expectation.undefined}")
    if not case.padding:
        return Expected(expectation)
    true = expect([batch for given in ranks for batch in _unpadded(given)])
    return Expected(expectation, plain(true.value), true.compare(expectation.value).error)


def _is_synthetic(case: Case) -> bool:
    return case.workload in SPECS and not case.predictions and case.workload != OWN_BATCHES


def _join(batches: list[Batch], join: Callable[[list[Batch]], Batch]) -> Batch:
    if not batches:
        raise UsageError("no rank got a batch. A workload's function must start afresh at each call.")
    try:
        return join(batches)
    except (ValueError, KeyError) as error:
        raise UsageError(f"batches may differ only in their first dimension, the rows: {error}") from None


def _unpadded(given: _RankInputs) -> list[Batch]:
    if not given.padded_rows:
        return given.batches
    return [map_leaves(lambda column: column[: -given.padded_rows], concatenate(given.batches))]
