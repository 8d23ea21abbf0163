"""Gathers the rows that all ranks were given in an epoch, and asks the oracle for their expected value."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from ..catalog import Expectation
from ..errors import UsageError
from ..inputs.batch import Batch, concatenate, leaves, map_leaves
from ..inputs.tensors import to_numpy
from ..launch import Rank
from ..oracle import Oracle
from ..plugins import registry
from ..store import Case, plain
from ..workloads.specs import SPECS
from .outcome import ValueCheck

# A workload that repeats itself needs one entry for each epoch. One that does not would fill any cache.
_MOST_CACHED = 4


@dataclass(frozen=True)
class Expected:
    """The expectation for an epoch and, if a sampler padded it, the true value without the padding."""

    expectation: Expectation
    unpadded: Any = None
    padding_error: float | None = None

    def judge(self, value: Any) -> ValueCheck:
        if not self.expectation.defined:
            reason = f"these rows give the metric no agreed value: {self.expectation.undefined}"
            return ValueCheck("skipped", reason)
        comparison = self.expectation.compare(value)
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


def _copy_inputs(inputs: Sequence[Batch], padded_rows: int) -> _RankInputs:
    distinct = {id(batch): batch for batch in inputs}
    arrays = {key: to_numpy(batch) for key, batch in distinct.items()}
    dtypes = {str(leaf.dtype).removeprefix("torch.") for leaf in leaves(tuple(distinct.values()))}
    return _RankInputs([arrays[id(batch)] for batch in inputs], padded_rows, dtypes)


def _digest(given: _RankInputs) -> str:
    whole = sha256(repr((given.padded_rows, sorted(given.dtypes))).encode())
    digests: dict[int, bytes] = {}
    for batch in given.batches:
        if id(batch) not in digests:
            part = sha256(repr(map_leaves(lambda array: (array.shape, array.dtype), batch)).encode())
            for array in leaves(batch):
                part.update(np.ascontiguousarray(array).data)
            digests[id(batch)] = part.digest()
        whole.update(digests[id(batch)])
    return whole.hexdigest()


def _ask_oracle(case: Case, ranks: list[_RankInputs]) -> Expected:
    definition = registry.find_definition(case.metric.name)
    params = definition.resolve(case.params)
    dtypes = set().union(*(given.dtypes for given in ranks))
    dtype = next((half for half in ("bfloat16", "float16") if half in dtypes), "float32")

    def expect(batches: list[Batch]) -> Expectation:
        rows = _join(batches)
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
    return case.workload in SPECS and not case.predictions


def _join(batches: list[Batch]) -> Batch:
    if not batches:
        raise UsageError("no rank got a batch. A workload's function must start afresh at each call.")
    try:
        return concatenate(batches)
    except (ValueError, KeyError) as error:
        raise UsageError(f"batches may differ only in their first dimension, the rows: {error}") from None


def _unpadded(given: _RankInputs) -> list[Batch]:
    if not given.padded_rows:
        return given.batches
    return [map_leaves(lambda column: column[: -given.padded_rows], concatenate(given.batches))]
