"""Finds the expected value by running the implementation itself in one process, with no process group."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..catalog import Expectation
from ..catalog.expectation import HALF_EPSILON, RELATIVE, all_nan
from ..inputs.batch import Rows, call, fewest_batches, leaves
from ..inputs.kind import Params
from ..inputs.results import numbers_of
from ..inputs.tensors import to_tensors
from ..launch import JobFailed, Launcher, Rank, RankPool
from ..plugins import building, registry
from ..plugins.contract import Metric, Unsupported
from ..store import Contender
from .expectations import AnyOrder, AnyValue, Refused, agree

RANDOM = "it is random, so it is judged on hangs, crashes and errors alone"

_NOISE = 1e-6
"""Two runs on the same batches that differ by more than this share are random."""


@dataclass(frozen=True)
class Problem:
    """Why one process gave no value."""

    text: str
    unsupported: bool = False


class OneProcess(AbstractContextManager["OneProcess"]):
    """Builds a new instance for every value, so that no value depends on `reset()` or on a cache."""

    def __init__(
        self, launcher: Launcher, metric: str, contender: Contender, pool: RankPool | None = None
    ) -> None:
        self._launcher = launcher
        self._build = partial(_build, metric, contender)
        self._pool = pool or RankPool()

    def problem(self, params: Params, batches: Sequence[Rows]) -> Problem | None:
        """Say why the metric gives no value on these batches, if it does not."""
        (value,) = self._evaluate(params, [batches])
        return value if isinstance(value, Problem) else None

    def is_random(self, params: Params, batches: Sequence[Rows]) -> bool:
        """Tell whether the value changes with the seed, or from one process to the next."""
        if _all_agree(self._evaluate(params, [batches] * 4, seeds=range(4))):
            return False
        values = []
        for seed in range(4):  # In new processes, since state that instances share looks like chance too.
            self._pool.discard()
            values += self._evaluate(params, [batches], seeds=[seed])
        return not _all_agree(values)

    def refusal(self, params: Params, feed: Callable[[Rank, Metric], None]) -> str:
        """Say what `feed` raises when it updates a new instance. Return "" if it raises nothing."""
        problem = self._call(_try_feeding, self._build, params, feed)
        return problem.text if problem and not problem.unsupported else ""

    def expect(
        self, params: Params, batches: Sequence[tuple[int, Rows]], dtype: str, *, joined: bool = False
    ) -> Expectation:
        """Return the expectation for these batches, each with its rank, in the order in which they came.

        `joined` first joins the rows into as few batches as they allow.
        """
        ranks = sorted({rank for rank, _ in batches})
        shards = [[rows for its_rank, rows in batches if its_rank == rank] for rank in ranks]
        by_rank, arrived = [rows for shard in shards for rows in shard], [rows for _, rows in batches]
        orders = [by_rank, *[arrived] * (len(ranks) > 1), *[by_rank[::-1]] * (len(batches) > 1)]
        parts = shards if len(ranks) > 1 else [[rows] for rows in by_rank[:3]] if joined else []
        first, *found = self._evaluate(params, [*orders, *parts], joined=joined)
        if isinstance(first, Problem):
            # An implementation that declines a case is told apart by its ranks, which decline it too.
            return AnyValue(np.nan) if first.unsupported else Refused(np.nan, undefined=first.text)
        values, sizes = (
            [one for one in some if not isinstance(one, Problem)]
            for some in (found[: len(orders) - 1], found[len(orders) - 1 :])
        )
        return AnyOrder.of(
            [first, *values], sizes, 2 * HALF_EPSILON[dtype] if dtype in HALF_EPSILON else RELATIVE
        )

    def is_constant(self, params: Params, batches: Sequence[Rows]) -> bool:
        """Tell whether single batches, and their first and last rows, all give the value of the whole."""
        some = [rows for rows in batches if len(rows)][:8]
        parts = [*some, *(rows.select(end) for rows in some for end in (slice(1), slice(-1, None)))]
        values = self._evaluate(params, [[*batches, *some], *([rows] for rows in parts)])
        return sum(not isinstance(one, Problem) for one in values) > 1 and _all_agree(values)

    def __exit__(self, *_: object) -> None:
        self._pool.discard()

    def _evaluate(
        self,
        params: Params,
        streams: Sequence[Sequence[Rows]],
        seeds: Sequence[int] = (),
        joined: bool = False,
    ) -> list[Any]:
        found = self._call(_evaluate_each, self._build, params, streams, seeds or [0] * len(streams), joined)
        return [found] * len(streams) if isinstance(found, Problem) else list(found)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            with self._pool.lease(self._launcher, 1, distributed=False) as group:
                return group.call(function, *args)[0]
        except JobFailed as error:
            return Problem(f"one process fails: {error.failure.reason}")


def _evaluate_each(
    rank: Rank,
    build: Callable[[Rank, Params], Metric],
    params: Params,
    streams: Sequence[Sequence[Rows]],
    seeds: Sequence[int],
    joined: bool,
) -> list[Any]:
    """Return a new instance's value for each stream of batches, or the `Problem` that stopped it."""
    found = []
    for stream, seed in zip(streams, seeds, strict=True):
        building.seed_everything(seed)
        batches = [rows.expand() for rows in stream]
        batches = fewest_batches(batches) if joined else batches
        found.append(_evaluate(rank, partial(build, rank, params), batches))
    return found


def _evaluate(rank: Rank, build: Callable[[], Metric], batches: list[Any]) -> Any:
    step = "cannot be built"
    try:
        rank.note("the constructor")
        metric = build()
        for index, batch in enumerate(batches):
            step = f"refuses batch {index} in one process"
            rank.note("update()")
            call(metric.update, to_tensors(batch, None, rank.device))
        step = "raises in compute() in one process"
        rank.note("compute()")
        result = metric.compute()
    except Exception as error:
        return _problem(step, error)
    value = numbers_of(result)
    with suppress(Exception):  # State that instances share would else reach the next value.
        metric.reset()
    if value is None or not leaves(value):
        return Problem(f"it computes {result!r:.60}, which has no numbers in it")
    return Problem("it computes only NaN in one process") if all_nan(value) else value


def _try_feeding(
    rank: Rank, build: Callable[[Rank, Params], Metric], params: Params, feed: Callable[[Rank, Metric], None]
) -> Problem | None:
    try:
        feed(rank, metric := build(rank, params))
    except Exception as error:
        return _problem("refuses this input in one process too", error)
    with suppress(Exception):
        metric.reset()
    return None


def _problem(step: str, error: Exception) -> Problem:
    cause = " ".join(str(error).split())[:300]
    return Problem(f"it {step}: {type(error).__name__}: {cause}", isinstance(error, Unsupported))


def _build(metric: str, contender: Contender, rank: Rank, params: Params) -> Metric:
    entry = registry.find_implementation(metric, contender.impl)
    sync, params = (
        building.choose_sync(entry, contender.sync),
        registry.find_definition(metric).resolve(params),
    )
    return building.build(entry, building.context(rank.device, params, sync=sync))


def _all_agree(values: list[Any]) -> bool:
    first, *others = [one for one in values if not isinstance(one, Problem)] or [None]
    return all(agree(first, other, _NOISE) for other in others)
