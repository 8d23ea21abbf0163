"""Runs a metric's reference where it can be run, and decides when its value can be relied on."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from hashlib import sha256
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UsageError
from ..inputs.batch import Batch, Rows, concatenate, join_rows
from ..inputs.kind import Params
from ..inputs.tensors import float_types, narrowest, to_numpy
from ..launch import JobFailed, Launcher, Rank, RankPool
from .expectation import Either, Expectation
from .values import has_infinity, map_entries

if TYPE_CHECKING:
    from ..catalog import Definition

_SLOW_ROWS = 50_000
_MOST_CACHED = 64
_CACHE: dict[bytes, Expectation] = {}
_ONE_AT_A_TIME = Lock()


class Reference(AbstractContextManager["Reference"]):
    """Runs the reference in this process."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def __call__(self, batches: Sequence[Any], params: Params, dtype: str | None) -> Expectation:
        """Answer the judge. With a `dtype` the batches are drawn `Rows`; else they hold tensors."""
        if dtype is not None:
            rows = batches[0] if len(batches) == 1 else concatenate([one.expand() for one in batches])
            return _or_nan(self.expect(rows, params, dtype))
        given = [self.definition.kind.in_usual_form(batch.expand()) for batch in batches]
        try:
            return self.expect(join_rows(to_numpy(given)), params, narrowest(float_types(given)))
        except UsageError as error:
            return Expectation(np.nan, undefined=str(error))
        except ValueError as error:
            return Expectation(np.nan, undefined=f"the batches cannot be joined for the reference: {error}")

    def expect(self, rows: Batch | Rows, params: Params, dtype: str) -> Expectation:
        """Return the expectation for the rows of all ranks, which the metric saw as `dtype`."""
        if not isinstance(rows, Rows):
            return self.definition.expect(rows, params, dtype)
        if self.definition.in_plugin or len(rows) < _SLOW_ROWS:
            return self.definition.expect(rows.expand(), params, dtype)
        # Every implementation of a metric gets the same rows, and the longest take a gigabyte to judge.
        key = sha256(pickle.dumps((self.definition.name, rows, params, dtype))).digest()
        with _ONE_AT_A_TIME:
            _CACHE[key] = (
                _CACHE.pop(key) if key in _CACHE else self.definition.expect(rows.expand(), params, dtype)
            )
            if len(_CACHE) > _MOST_CACHED:
                del _CACHE[next(iter(_CACHE))]
            return _CACHE[key]

    def __exit__(self, *_: object) -> None: ...


class ReferenceInRank(Reference):
    """Runs a user's reference in a rank, since the supervisor loads no plug-in."""

    def __init__(self, definition: Definition, launcher: Launcher, find: Callable[[str], Definition]) -> None:
        """`find` looks the definition up by its name, in the rank."""
        super().__init__(definition)
        self._launcher, self._find, self._pool = launcher.replace(device="cpu"), find, RankPool()

    def expect(self, rows: Batch | Rows, params: Params, dtype: str) -> Expectation:
        try:
            with self._pool.lease(self._launcher, 1, distributed=False) as group:
                return group.call(_expect, partial(self._find, self.definition.name), rows, params, dtype)[0]
        except JobFailed as error:
            return Expectation(np.nan, undefined=f"the reference failed: {error.failure.reason}")

    def __exit__(self, *_: object) -> None:
        self._pool.discard()


def _expect(
    rank: Rank, find: Callable[[], Definition], rows: Batch | Rows, params: Params, dtype: str
) -> Expectation:
    rank.note("the reference")
    try:
        return Reference(find()).expect(rows, params, dtype)
    except UsageError as error:
        return Expectation(np.nan, undefined=str(error))


def _or_nan(expectation: Expectation) -> Expectation:
    """Accept NaN for an infinite value, as a compensated sum gives. Neither hides that a model diverged."""
    if type(expectation) is not Expectation or not expectation.defined or not has_infinity(expectation.value):
        return expectation
    value = map_entries(
        lambda _, one: np.where(np.isinf(one), np.nan, one) if has_infinity(one) else one, expectation.value
    )
    return Either.of(expectation, replace(expectation, value=value))
