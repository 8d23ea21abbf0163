"""The right answer for the rows that all ranks were given in an epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from ..catalog import DEFINITIONS, Expectation
from ..errors import UsageError
from ..inputs.batch import Batch, concatenate, leaves, map_leaves, to_numpy
from ..launch import Rank
from ..plugins import registry
from ..store import Case, plain
from ..workloads.specs import SPECS
from .outcome import ValueCheck

# A workload that repeats itself needs one answer an epoch. One that does not would fill any cache.
_MOST_ANSWERS = 4


@dataclass(frozen=True)
class Answer:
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


Answers = dict[str, Answer]
"""By a digest of all ranks' inputs, so an answer is never applied to rows that it was not made from."""


@dataclass(frozen=True)
class _Share:
    """One rank's inputs. A batch that is repeated is one object, so it is copied and sent once."""

    batches: list[Batch]
    padded_rows: int
    dtypes: set[str]


class Referee:
    """All ranks ask together, and hold the same answers, so they agree on when to gather."""

    def __init__(self, rank: Rank, case: Case, known: Answers) -> None:
        self.answers = dict(known)
        self._rank = rank
        self._case = case
        self._last: tuple[Sequence[Batch], Answer] | None = None

    def answer(self, inputs: Sequence[Batch], padded_rows: int) -> Answer:
        # A tape makes a new list for each epoch unless its batches are fixed.
        if self._last is None or self._last[0] is not inputs:
            self._rank.note("the reference")
            self._last = inputs, self._look_up(_share(inputs, padded_rows))
        return self._last[1]

    def _look_up(self, share: _Share) -> Answer:
        key = " ".join(self._rank.gather(_digest(share)))
        if key not in self.answers:
            shares = self._rank.gather(share)
            self._rank.note("the reference")
            self.answers[key] = self._rank.broadcast(
                _work_out(self._case, shares) if self._rank.index == 0 else None
            )
            if len(self.answers) > _MOST_ANSWERS:
                del self.answers[next(iter(self.answers))]
        return self.answers[key]


def _share(inputs: Sequence[Batch], padded_rows: int) -> _Share:
    distinct = {id(batch): batch for batch in inputs}
    arrays = {key: to_numpy(batch) for key, batch in distinct.items()}
    dtypes = {str(leaf.dtype).removeprefix("torch.") for leaf in leaves(tuple(distinct.values()))}
    return _Share([arrays[id(batch)] for batch in inputs], padded_rows, dtypes)


def _digest(share: _Share) -> str:
    whole = sha256(repr((share.padded_rows, sorted(share.dtypes))).encode())
    digests: dict[int, bytes] = {}
    for batch in share.batches:
        if id(batch) not in digests:
            part = sha256(repr(map_leaves(lambda array: (array.shape, array.dtype), batch)).encode())
            for array in leaves(batch):
                part.update(np.ascontiguousarray(array).data)
            digests[id(batch)] = part.digest()
        whole.update(digests[id(batch)])
    return whole.hexdigest()


def _work_out(case: Case, shares: list[_Share]) -> Answer:
    definition = registry.find_definition(case.metric.name)
    params = definition.resolve(case.params)
    dtypes = set().union(*(share.dtypes for share in shares))
    dtype = next((half for half in ("bfloat16", "float16") if half in dtypes), "float32")

    def expect(batches: list[Batch]) -> Expectation:
        rows = _join(batches)
        try:
            return definition.expect(rows, params, dtype)
        except UsageError as error:
            if case.workload in SPECS or case.num_classes is None:
                raise
            raise UsageError(f"{error}. The case takes num_classes from [axes] in the config.") from None

    expectation = expect([batch for share in shares for batch in share.batches])
    # A sweep may pass through a size without a value, but a user's data or reference must not go unchecked.
    if not expectation.defined and not (case.metric.name in DEFINITIONS and _is_synthetic(case)):
        raise UsageError(f"{case.metric.label} has no value on {case.workload}: {expectation.undefined}")
    if not case.padding:
        return Answer(expectation)
    true = expect([batch for share in shares for batch in _unpadded(share)])
    return Answer(expectation, plain(true.value), true.compare(expectation.value).error)


def _is_synthetic(case: Case) -> bool:
    return case.workload in SPECS and not case.predictions


def _join(batches: list[Batch]) -> Batch:
    if not batches:
        raise UsageError("no rank got a batch. A workload's function must start afresh at each call.")
    try:
        return concatenate(batches)
    except (ValueError, KeyError) as error:
        raise UsageError(f"batches may differ only in their first dimension, the rows: {error}") from None


def _unpadded(share: _Share) -> list[Batch]:
    if not share.padded_rows:
        return share.batches
    return [map_leaves(lambda column: column[: -share.padded_rows], concatenate(share.batches))]
