"""Chooses what an evaluation's values are compared with: the reference, one process, or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..inputs.kind import Params
from .any_order import AnyOrder, in_any_order
from .expectation import EXACT, HALF_TOLERANCE, RELATIVE, Comparison, Expectation, Refused, agree
from .finding import Finding, judge_value, of_all_ranks
from .one_process import OneProcess, Readable, Result, Trial, is_constant
from .randomness import union, varying
from .reference import Reference
from .row_order import over_ranks, rows_in_turns
from .values import LeftOut, Path, entries, is_text, unreadable, without

Batches = Sequence[tuple[int, Readable]]
"""Batches in the order in which they came, each with the rank that had it."""

_SEEDS = 4
_NOTHING = Expectation({}, left_out={(): None})
"""For an implementation that declines a case in one process. Its ranks, which decline it too, say why."""


@dataclass(frozen=True)
class Evaluation:
    batches: Batches
    values: Mapping[int, Any] = field(default_factory=dict)
    """What `compute()` gave on each rank."""
    params: Params = field(default_factory=dict)
    unpadded: Batches | None = None
    """The same without the rows that a sampler repeated, if it did. Their value is right too."""
    joined: bool = False
    """Whether the value must be that of the same rows in as few batches as possible."""
    dtype: str | None = None
    """For rows that were drawn as NumPy arrays: the type in which the metric saw their floats."""


class Judge:
    """Serves one implementation. It needs `one_process`, a `reference`, or both."""

    def __init__(
        self,
        one_process: OneProcess | None = None,
        reference: Reference | None = None,
        tolerance: float | None = None,
    ) -> None:
        """`tolerance` is the relative error that the implementation claims as an approximation."""
        self.one_process, self._reference, self._tolerance = one_process, reference, tolerance
        self._left_out: LeftOut = {}
        self._first_batches: Sequence[Readable] = ()
        self._not_random: set[Path] = set()

    def evaluate(self, evaluation: Evaluation, *, exactly: bool = False) -> Finding:
        """Judge the ranks' values. `exactly` allows for float32's rounding and for nothing more."""

        def finding(*expectations: Expectation) -> Finding:
            values = evaluation.values
            ranks = range(max(values) + 1)
            return of_all_ranks(
                [judge_value(values[rank], *expectations) if rank in values else None for rank in ranks]
            )

        if self.one_process and not self._reference and evaluation.unpadded is None:
            # Most values are right, and one trial shows that.
            (first,) = self.one_process.run(evaluation.params, _orders(evaluation)[:1])
            if not first.problem and not unreadable(first.value):
                found = finding(_expect_value(first.value, {}, exactly))
                if found.status == "pass":
                    return found
        return finding(*self.expectations(evaluation, exactly=exactly))

    def expectations(self, evaluation: Evaluation, *, exactly: bool = False) -> list[Expectation]:
        """Return the expectation for the batches, followed by that for the rows without padding, if any."""
        unpadded = [replace(evaluation, batches=evaluation.unpadded)] if evaluation.unpadded else []
        return [self.expect(one, exactly=exactly) for one in (evaluation, *unpadded)]

    def expect(self, evaluation: Evaluation, *, exactly: bool = False) -> Expectation:
        """Return what the values of this evaluation should be. They need not be known yet."""
        alone = self.one_process and self._in_one_process(self.one_process, evaluation, exactly)
        if self._reference is None or (alone and not (alone.defined and entries(alone.value))):
            return alone or _NOTHING
        expect = partial(self._reference, params=evaluation.params, dtype=evaluation.dtype)
        reference = over_ranks(expect, _shards(evaluation)).loosened(self._tolerance)
        return Both.of(reference, alone) if alone and reference.defined else reference

    def find_left_out(self, params: Params, batches: Sequence[Readable]) -> None:
        """Note the entries that cannot be compared, such as those that change with the seed.

        Few rows may not show that, so give all the batches that there are before asking about some.
        """
        assert self.one_process is not None
        trials = [Trial(tuple(batches), seed) for seed in range(2 * _SEEDS)]
        results = self.one_process.run(params, trials[:_SEEDS])
        left_out = dict.fromkeys(unreadable(results[0].value)) | dict(self._left_out)
        if suspects := self._newly_varying(results):
            # In new processes, since state that instances share looks like chance too.
            left_out = dict(union(left_out, self._varying(self.one_process.run(params, trials, apart=True))))
            self._not_random |= suspects - left_out.keys()
        # A constant beside a random entry, such as its confidence level, shows nothing about the metric.
        self._first_batches = self._first_batches or batches
        newly_left_out = left_out.keys() - self._left_out.keys()
        if newly_left_out and is_constant(self.one_process, params, self._first_batches, left_out):
            left_out = {(): None}
        self._left_out = left_out

    def _in_one_process(
        self, one_process: OneProcess, evaluation: Evaluation, exactly: bool
    ) -> Expectation | None:
        """Return None if the implementation declines to run in one process."""
        orders, params = _orders(evaluation), evaluation.params
        again, first, *found = one_process.run(
            params, [replace(orders[0], seed=1), *orders, *_parts(evaluation)]
        )
        if first.problem:
            return None if first.unsupported else Refused(np.nan, undefined=first.problem)
        if self._newly_varying([first, again]) or unreadable(without(first.value, self._left_out)):
            self.find_left_out(params, orders[0].batches)
        expectation = _expect_value(first.value, self._left_out, exactly)
        if not exactly and first.input_types & HALF_TOLERANCE.keys():
            expectation = replace(expectation, wider=_half_tolerances(one_process, params, orders[0], first))
        others, parts = (
            [without(one.value, expectation.left_out) for one in some if not one.problem]
            for some in (found[: len(orders) - 1], found[len(orders) - 1 :])
        )
        widened = in_any_order(expectation, others, parts)
        # torchmetrics gathers images one by one, so the ranks' rows come in turns.
        if widened.others and (rows := rows_in_turns(_shards(evaluation))):
            (turns,) = one_process.run(params, [Trial((rows,))])
            if not turns.problem:
                widened = replace(widened, others=(*widened.others, without(turns.value, widened.left_out)))
        return widened.loosened(self._tolerance)

    def _varying(self, results: Sequence[Result]) -> LeftOut:
        values = [one.value for one in results if not one.problem]
        return varying(values, self._tolerance) if values else {}

    def _newly_varying(self, results: Sequence[Result]) -> set[Path]:
        known = [one._replace(value=without(one.value, self._left_out)) for one in results]
        return self._varying(known).keys() - self._not_random


@dataclass(frozen=True)
class Both(Expectation):
    """The reference's value. If a result misses it, one process tells whether the ranks are to blame."""

    reference: Expectation = field(kw_only=True)
    one_process: Expectation = field(kw_only=True)
    reference_suffices: bool = field(kw_only=True)
    """False if one process compares more: text that the reference lacks, or to more digits."""

    @classmethod
    def of(cls, reference: Expectation, one_process: Expectation) -> "Both":
        defined, computed = entries(reference.value), entries(one_process.value)
        texts = {path: None for path, one in computed.items() if is_text(one) and path not in defined}
        if left_out := {**one_process.left_out, **texts}:
            value = without(reference.value, left_out)
            reference = Expectation(
                value,
                reference.scale,
                tolerance=reference.tolerance,
                wider=reference.wider,
                left_out=left_out,
            )
        return cls(
            reference.value,
            left_out=one_process.left_out,
            reference=replace(reference, mismatch="definition"),
            one_process=one_process,
            reference_suffices=not texts and reference.widest <= one_process.tolerance,
        )

    def deciding(self, computed: Any) -> Expectation:
        found, consistent = self.reference.compare(computed), self.one_process.compare(computed).passed
        if found.passed and (consistent or self.reference_suffices):
            return self
        # Rows may be listed in another order than the reference's, which is that of one process.
        reordered = isinstance(self.one_process, AnyOrder) and self.one_process.others
        if consistent and reordered and self.reference.compare(self.one_process.value).passed:
            return self.one_process
        return self.reference if consistent or found.undecided else self.one_process

    def compare(self, result: Any) -> Comparison:
        deciding = self.deciding(result)
        return (self.reference if deciding is self else deciding).compare(result)


def _expect_value(value: Any, known: LeftOut, exactly: bool) -> Expectation:
    left_out = dict(known)
    for path, entry in entries(value).items():
        if (mask := left_out.get(path)) is not None and mask.shape != entry.shape:
            left_out[path] = None
    tolerance = EXACT if exactly else RELATIVE
    return Expectation(
        without(value, left_out), tolerance=tolerance, left_out=left_out, mismatch="one-process"
    )


def _half_tolerances(
    one_process: OneProcess, params: Params, trial: Trial, first: Result
) -> dict[Path, float]:
    """Give a wider tolerance to the entries that rest on a sum in half precision. If unsure, all get it."""
    (probed,) = one_process.run(params, [replace(trial, probed=True)])
    types = first.input_types if probed.problem else probed.half_sums
    tolerance, spoilt = (
        max((HALF_TOLERANCE.get(one, 0.0) for one in types), default=0.0),
        entries(probed.value),
    )
    found = entries(first.value).items()
    return {path: tolerance for path, one in found if not agree(one, spoilt.get(path), EXACT)}


def _shards(evaluation: Evaluation) -> list[tuple[Readable, ...]]:
    ranks = sorted({rank for rank, _ in evaluation.batches})
    return [tuple(batch for its_rank, batch in evaluation.batches if its_rank == rank) for rank in ranks]


def _orders(evaluation: Evaluation) -> list[Trial]:
    """Make trials of all batches: rank by rank, as they came, and reversed."""
    by_rank = tuple(batch for shard in _shards(evaluation) for batch in shard)
    orders = dict.fromkeys([by_rank, tuple(batch for _, batch in evaluation.batches), by_rank[::-1]])
    return [Trial(order, joined=evaluation.joined) for order in orders]


def _parts(evaluation: Evaluation) -> list[Trial]:
    """Make trials of parts of the batches, which show the size of the terms of a sum that cancels."""
    if len(shards := _shards(evaluation)) > 1:
        return [Trial(shard, joined=evaluation.joined) for shard in shards]
    return [Trial((batch,)) for batch in shards[0][:3]] if evaluation.joined else []
