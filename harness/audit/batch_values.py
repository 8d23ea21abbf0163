"""Works out what a script may report from the values that a metric gave for single batches.

`forward()`, a function, or a `compute()` between two resets gives the value of one batch. A script that
averages those, itself or through Lightning's `self.log`, or that keeps the last one, reports a number that
no `compute()` gave. The recorded rows give the true one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..analysis.grouping import group_by
from ..judge.values import entries, form_mismatch, is_text, map_entries
from .evaluations import RecordedEvaluation
from .events import Blob, Origin, Updated, WasReset
from .judging import NOT_MERGED, ComputedValue, EvaluationAudit, not_judged
from .layouts import size_of
from .logs import RankLog, RecordedJob, read_value
from .tracing import DROPPED

MEAN_OF_BATCHES = "mean-of-batches"
_MEAN = {
    MEAN_OF_BATCHES: "the number is a mean of the batches' values, which differs from the value of all rows"
}
_LAST = {DROPPED: "the number is the value of the last batch alone"}
_MOST_CALLS = 8
"""A function that one line calls more often after a pass is called for each class or each row."""


class _Call(NamedTuple):
    update: Updated
    value: Blob


@dataclass(frozen=True)
class Derived:
    """A value that a rank may have made from those of a pass's batches."""

    rank: int
    at: int
    value: Any
    fault: dict[str, str]
    """What is wrong with it, if it is not the value of all the rows."""
    for_each_row: bool
    """Whether each row had a value of its own. A mean of those is how PSNR and others are defined."""
    audit: Callable[[], EvaluationAudit]


def batch_values(job: RecordedJob, source: Origin, note: Callable[[str], None]) -> Iterator[Derived]:
    for origin, ranks in _by_pass(job, source).items():
        if origin is None or not all(origin in job.ranks[rank].passes for rank in ranks):
            continue
        if source.is_function and not _is_in_loop(ranks):
            continue
        values = {rank: [read_value(call.value) for call in calls] for rank, calls in ranks.items()}
        every = [value for own in values.values() for value in own]
        if any(form_mismatch(one, every[0]) for one in every) or any(
            map(is_text, entries(every[0]).values())
        ):
            continue
        updates = {rank: [call.update for call in calls] for rank, calls in ranks.items()}
        evaluation = RecordedEvaluation({source: updates}, matched=True, shares_pass=False)
        audit = cache(partial(EvaluationAudit, job, evaluation, note))
        counts = {rank: job.ranks[rank].passes[origin].counts for rank in ranks}
        for_each_row = all(len(updates[rank]) >= sum(counts[rank]) for rank in ranks)
        weights = list(_weights(updates, counts))
        together = [mean for one in weights for mean in _means_over_ranks(values, one)]
        for rank, own in values.items():
            derived = partial(Derived, rank, updates[rank][-1].at, for_each_row=for_each_row, audit=audit)
            for mean in (*(_mean(own, one[rank]) for one in weights), *together):
                yield derived(mean, _MEAN)
            yield derived(own[-1], _LAST)
            yield derived(_mean([one[-1] for one in values.values()], [1] * len(values)), _LAST)


def function_values(job: RecordedJob, source: Origin, note: Callable[[str], None]) -> Iterator[ComputedValue]:
    """Judge the calls of a function after a pass, each as one `update()` and a `compute()`."""
    for origin, ranks in _by_pass(job, source).items():
        count = max(map(len, ranks.values()))
        if origin is None or _is_in_loop(ranks) or count > _MOST_CALLS:
            continue
        for index in range(count):
            calls = {rank: own[index] for rank, own in ranks.items() if index < len(own)}
            updates = {rank: [call.update] for rank, call in calls.items()}
            evaluation = RecordedEvaluation({source: updates}, matched=True, shares_pass=count > 1)
            values = {rank: read_value(call.value) for rank, call in calls.items()}
            at = {rank: call.update.at for rank, call in calls.items()}
            value = EvaluationAudit(job, evaluation, note).value(values, at, {})
            if value.finding and value.finding.cause == NOT_MERGED and value.finding.expected is None:
                why = (
                    "each rank calls the metric function on its own rows, and the audit cannot tell which "
                    "rows of the dataset those are"
                )
                value = replace(value, finding=not_judged(why))
            yield value


def _by_pass(job: RecordedJob, source: Origin) -> dict[Origin | None, dict[int, list[_Call]]]:
    """Sort the calls by their evaluation passes, and then by rank."""
    found: dict[Origin | None, dict[int, list[_Call]]] = {}
    for rank, log in job.ranks.items():
        for origin, calls in group_by(_calls(log, source), lambda call: call.update.during).items():
            if origin is None or job.purpose(origin) == "evaluation":
                found.setdefault(origin, {})[rank] = calls
    return found


def _calls(log: RankLog, source: Origin) -> Iterator[_Call]:
    """Yield each update for which the script got the value of that batch alone."""
    whole = (one for one in log.computes.get(source, []) if not one.part)
    since_reset: list[Updated] = []
    alone: list[_Call] = []
    for call in sorted([*log.calls.get(source, []), *whole], key=lambda call: call.at):
        if isinstance(call, Updated):
            since_reset.append(call)
            if call.at in log.returned:
                yield _Call(call, log.returned[call.at].value)
        elif isinstance(call, WasReset):
            since_reset = []
        elif len(since_reset) == 1 and not (alone and alone[-1].update is since_reset[0]):
            alone.append(_Call(since_reset[0], call.value))
    for calls in group_by(alone, lambda call: call.update.during).values():
        if len(calls) > 1:  # One alone is the first of a pass's running values.
            yield from (call for call in calls if call.update.at not in log.returned)


def _is_in_loop(ranks: dict[int, list[_Call]]) -> bool:
    return any(calls[0].update.step != calls[-1].update.step for calls in ranks.values())


def _weights(
    updates: dict[int, list[Updated]], counts: dict[int, list[int]]
) -> Iterator[dict[int, list[int]]]:
    """Yield each rank's weights: equal ones, the rows of each update, and the rows of each loaded batch."""
    yield {rank: [1] * len(own) for rank, own in updates.items()}
    yield {rank: [size_of(one) or 1 for one in own] for rank, own in updates.items()}
    if all(len(counts[rank]) == len(own) and all(counts[rank]) for rank, own in updates.items()):
        yield counts


def _means_over_ranks(values: dict[int, list[Any]], weights: dict[int, list[int]]) -> Iterator[Any]:
    if len(values) > 1:
        yield _mean(
            [one for own in values.values() for one in own], [one for r in values for one in weights[r]]
        )
        yield _mean([_mean(own, weights[rank]) for rank, own in values.items()], [1] * len(values))


def _mean(values: list[Any], weights: list[int]) -> Any:
    found = list(map(entries, values))
    return map_entries(lambda path, _: np.average([one[path] for one in found], 0, weights), values[0])
