"""Runs a metric's reference where it exists, and decides when its value can be relied on."""

import pickle
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from threading import Lock

import numpy as np

from ..catalog import Definition, Expectation
from ..errors import UsageError
from ..inputs.batch import Batch, Rows, leaves
from ..inputs.kind import Params
from ..launch import JobFailed, Launcher, Rank, RankPool
from ..plugins import registry

_SLOW_ROWS = 50_000
_ONE_AT_A_TIME = Lock()


class Oracle(AbstractContextManager["Oracle"]):
    def __init__(self, definition: Definition, launcher: Launcher | None = None) -> None:
        """The supervisor loads no plug-in, so it passes a `launcher` to run a user's reference."""
        self.definition = definition
        self._launcher = launcher.replace(device="cpu") if launcher and not definition.catalogued else None
        self._pool = RankPool()

    def expect(self, rows: Batch | Rows, params: Params, dtype: str) -> Expectation:
        """Return the expectation for the rows of all ranks, which the metric saw as `dtype`.

        A reference that fails raises `UsageError` in this process, and is undefined in another.
        """
        if self._launcher:
            try:
                with self._pool.lease(self._launcher, 1, distributed=False) as group:
                    return group.call(_expect_in_rank, self.definition.name, rows, params, dtype)[0]
            except JobFailed as error:
                return Expectation(np.nan, undefined=f"its reference failed: {error.failure.reason}")
        if self.definition.catalogued and isinstance(rows, Rows) and len(rows) >= _SLOW_ROWS:
            # Every implementation of a metric gets the same rows, and the longest take a gigabyte to judge.
            with _ONE_AT_A_TIME:
                return _expect_cached(self.definition.name, pickle.dumps((rows, params, dtype)))
        batch = rows.expand() if isinstance(rows, Rows) else rows
        expectation = self.definition.expect(batch, params, dtype)
        # On finite rows, an infinity from a user's function is more likely an overflow than what is meant.
        if not self.definition.catalogued and _has_infinity(expectation.value) and not _has_infinity(batch):
            return replace(expectation, undefined="its reference is infinite")
        return expectation

    def __exit__(self, *_: object) -> None:
        self._pool.discard()


def _has_infinity(tree: object) -> bool:
    arrays = (np.asarray(one) for one in leaves(tree))
    return any(one.dtype.kind == "f" and np.isinf(one).any() for one in arrays)


@lru_cache(maxsize=64)
def _expect_cached(name: str, pickled: bytes) -> Expectation:
    rows, params, dtype = pickle.loads(pickled)
    return registry.find_definition(name).expect(rows.expand(), params, dtype)


def _expect_in_rank(rank: Rank, name: str, rows: Batch | Rows, params: Params, dtype: str) -> Expectation:
    rank.note("the reference")
    try:
        return Oracle(registry.find_definition(name)).expect(rows, params, dtype)
    except UsageError as error:
        return Expectation(np.nan, undefined=str(error))
