"""Builds a recorded metric in this process, gives it recorded rows, and compares values with its own."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..catalog import Comparison, Expectation
from ..catalog.expectation import HALF_EPSILON, RELATIVE, all_nan
from ..inputs.batch import Rows
from ..inputs.results import numbers_of
from ..inputs.tensors import float_types, narrowest
from ..launch.confinement import Blocked, attributed
from ..oracle.expectations import AnyOrder, agree
from ..plugins.building import seed_everything
from ..plugins.contract import Unsupported
from .events import Computed, Origin, WasReset
from .logs import RecordedJob, read_bytes, read_value
from .snapshots import enter_folder, load_parts
from .tracing import Piece, Pieces

Selection = Mapping[Origin, Pieces]
"""The rows for each source."""
_Order = tuple[tuple[Origin, tuple[Piece, ...]], ...]

NOISE = 1e-6
"""Values that differ by more than this share, and more than orders of summing do, are different values."""


class NoValue(Exception):
    """One process gives no value to compare with. The message says why."""


def read_batch(piece: Piece) -> tuple[Any, ...]:
    batch: tuple[Any, ...] = read_value(piece.update.batch)
    return batch if piece.rows is None else Rows.of(batch).select(list(piece.rows)).expand()


def in_order_of_arrival(pieces: Pieces) -> list[Piece]:
    return [piece for step in zip_longest(*pieces.values()) for piece in step if piece]


class Recomputation:
    """Computes what `views`, the objects that the script computed, give for a selection of rows."""

    def __init__(self, job: RecordedJob, views: Mapping[str, Computed], note: Callable[[str], None]) -> None:
        self._job, self._views, self._note = job, views, note
        self._values: dict[_Order, Any] = {}
        self._dtypes: set[str] = set()
        self.parts: list[Any] = []
        """The metrics of the last replay."""

    @property
    def tolerance(self) -> float:
        dtype = narrowest(self._dtypes)
        return 2 * HALF_EPSILON[dtype] if dtype in HALF_EPSILON else RELATIVE

    def value(self, rows: Selection) -> Any:
        return self._cached(next(_orders(rows)))

    def compare(self, rows: Selection, computed: Any, *, exactly: bool) -> Comparison:
        """Compare by the oracle's rule for one process, `exactly` to within `NOISE`."""
        first = self.value(rows)
        tolerance = NOISE if exactly else self.tolerance
        if (comparison := Expectation(first, tolerance=tolerance).compare(computed)).passed:
            return comparison
        ranks = {rank for pieces in rows.values() for rank in pieces}
        shards = (next(_orders(only_rank(rows, rank))) for rank in ranks if len(ranks) > 1)
        values, parts = ([*self._defined(orders)] for orders in (_orders(rows), shards))
        return AnyOrder.of(values, parts, tolerance).compare(computed)

    def instability(self, rows: Selection) -> str:
        """Say what the value depends on beside the rows, if anything."""
        order, *others = _orders(rows)
        first = self._cached(order)
        with _noting_inputs() as inputs:  # Not in the first run, which also imports and fills caches.
            again = self._run(order, seed=1)
        logs = Path(self._job.built(order[0][0]).snapshot.file).parents[1]
        if outside := [one for one in inputs if not Path(one).is_relative_to(logs)]:
            return f"it reads {outside[0]}, which need not give a replay what it gave the script"
        if not agree(first, again, NOISE):
            return "it is random"
        if not all(agree(first, other, 10 * self.tolerance) for other in self._defined(iter(others))):
            return "its value depends on the order of the batches"
        if not agree(first, self._run(order, computing=True), NOISE):
            return "its value depends on its earlier compute() calls"
        return ""

    def _defined(self, orders: Iterator[_Order]) -> Iterator[Any]:
        for order in orders:
            try:
                yield self._cached(order)
            except NoValue:
                continue

    def _cached(self, order: _Order) -> Any:
        if order not in self._values:
            self._values[order] = self._run(order)
        return self._values[order]

    def _run(self, order: _Order, *, seed: int = 0, computing: bool = False) -> Any:
        seed_everything(seed)
        step = "cannot be built in another process"
        try:
            sources = {source: self._build(source, pieces) for source, pieces in order}
            views = {name: load_parts(read_bytes(one.view), sources)[0] for name, one in self._views.items()}
            self.parts = [part for parts in sources.values() for part in parts]
            step = "raises in one process"
            for index, pieces in enumerate(zip_longest(*(pieces for _, pieces in order))):
                for (source, _), piece in zip(order, pieces, strict=True):
                    if piece:
                        self._update(sources[source][0], piece)
                if computing and index < 8:
                    self._compute(views)
            value = self._compute(views)
        except Exception as error:
            if isinstance(cause := attributed(error), Blocked | Unsupported):
                raise NoValue(str(cause)) from None
            raise NoValue(
                f"it {step}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
            ) from None
        if value is None or all_nan(value):
            raise NoValue("it computes no number in one process")
        return value

    def _build(self, source: Origin, pieces: tuple[Piece, ...]) -> list[Any]:
        enter_folder(self._job.built(source).folder)
        parts = load_parts(read_bytes(self._job.built(source).snapshot), {})
        log = next(log for log in self._job.ranks.values() if source in log.built)
        # The snapshot may hold state from a checkpoint, which counts until the script resets it.
        first_reset = next((call.at for call in log.calls[source] if isinstance(call, WasReset)), None)
        if first_reset is not None and not (pieces and pieces[0].update.at < first_reset):
            parts[0].reset()
        return parts

    def _update(self, metric: Any, piece: Piece) -> None:
        self._note("update()")
        batch, keywords = read_batch(piece), piece.update.keywords
        self._dtypes |= float_types(batch)
        positional = len(batch) - len(keywords)
        metric.update(*batch[:positional], **dict(zip(keywords, batch[positional:], strict=True)))

    def _compute(self, views: Mapping[str, Any]) -> Any:
        self._note("compute()")
        return together({name: numbers_of(view.compute()) for name, view in views.items()})


@contextmanager
def _noting_inputs() -> Iterator[list[str]]:
    """List the files that Python opens for reading within the block, and "the network" if it tries that."""
    inputs: list[str] = []
    _listeners().append(inputs)
    try:
        yield inputs
    finally:
        _listeners().pop()


@cache
def _listeners() -> list[list[str]]:
    listeners: list[list[str]] = []

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        for inputs in listeners:
            if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
                inputs.append(os.fsdecode(arguments[0]))
            elif event in ("socket.__new__", "socket.getaddrinfo"):
                inputs.append("the network")

    sys.addaudithook(note)  # It cannot be removed, so there is one for the process.
    return listeners


def together(values: Mapping[str, Any]) -> Any:
    """Return the value of a whole metric, whose name is "", or else a dictionary of its parts' values."""
    return values.get("", {name: value for name, value in values.items() if value is not None} or None)


def only_rank(rows: Selection, rank: int) -> Selection:
    return {source: {rank: pieces.get(rank, [])} for source, pieces in rows.items()}


def _orders(rows: Selection) -> Iterator[_Order]:
    """Yield the batches in rank order, in order of arrival and reversed, as the oracle does."""
    by_rank = {source: [piece for own in pieces.values() for piece in own] for source, pieces in rows.items()}
    arrived = {source: in_order_of_arrival(pieces) for source, pieces in rows.items()}
    for order, step in ((by_rank, 1), (arrived, 1), (by_rank, -1)):
        yield tuple((source, tuple(pieces[::step])) for source, pieces in order.items())
