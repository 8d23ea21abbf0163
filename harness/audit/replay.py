"""Builds a recorded metric in this process, and has the judge compare values with it on recorded rows."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..inputs.batch import Rows
from ..judge.any_order import AnyOrder
from ..judge.evaluation import Evaluation, Judge
from ..judge.expectation import Expectation
from ..judge.finding import Finding
from ..judge.one_process import OneProcess, Result, Trial
from ..judge.row_order import in_turns
from ..judge.values import value_of
from .events import Computed, Origin
from .logs import RecordedJob, read_bytes, read_value
from .snapshots import enter_folder, load_parts
from .tracing import Piece, Pieces

Selection = Mapping[Origin, Pieces]
"""The rows for each source."""

_EARLY_COMPUTES = 8


class NoValue(Exception):
    """One process gives no value to compare with. The message says why."""


def read_batch(piece: Piece) -> tuple[Any, ...]:
    batch: tuple[Any, ...] = read_value(piece.update.batch)
    return batch if piece.rows is None else Rows.of(batch).select(list(piece.rows)).expand()


@dataclass(frozen=True)
class _RecordedBatch:
    source: Origin
    piece: Piece

    def expand(self) -> tuple[Any, ...]:
        return self, *read_batch(self.piece)


class _Rebuilt:
    """The sources of an evaluation and the objects that the script computed from them, as one metric."""

    def __init__(
        self, job: RecordedJob, sources: list[Origin], views: Mapping[str, Computed], early_computes: int = 0
    ) -> None:
        self.parts: dict[Origin, list[Any]] = {}
        self._first_resets: dict[Origin, int] = {}
        for source in sources:
            enter_folder(job.built(source).folder)
            self.parts[source] = load_parts(read_bytes(job.built(source).snapshot), {})
            log = next(log for log in job.ranks.values() if source in log.built)
            if source in log.first_resets:
                self._first_resets[source] = log.first_resets[source]
        self._views = {name: load_parts(read_bytes(one.view), self.parts)[0] for name, one in views.items()}
        self._views = self._views or {"": self.parts[sources[0]][0]}
        self._early_computes = early_computes

    def update(self, recorded: _RecordedBatch, *batch: Any) -> None:
        metric, update = self.parts[recorded.source][0], recorded.piece.update
        # The snapshot may hold state from a checkpoint, which counts until the script resets it.
        if self._first_resets.pop(recorded.source, update.at) < update.at:
            metric.reset()
        positional = len(batch) - len(update.keywords)
        metric.update(*batch[:positional], **dict(zip(update.keywords, batch[positional:], strict=True)))
        if self._early_computes and not self._first_resets:
            self._early_computes -= 1
            self.compute()

    def compute(self) -> Any:
        while self._first_resets:
            self.parts[self._first_resets.popitem()[0]][0].reset()
        return together({name: value_of(view.compute()) for name, view in self._views.items()})


class Replay:
    """Judges values by what `views`, the objects that the script computed, give for a selection of rows.

    With no views, it is the source itself that computes.
    """

    def __init__(
        self, job: RecordedJob, given: Selection, views: Mapping[str, Computed], note: Callable[[str], None]
    ) -> None:
        self._job, self._given, self._views = job, given, views
        self._one_process = OneProcess(lambda _, params: _Rebuilt(job, list(given), views, **params), note)
        self._judge = Judge(self._one_process)

    @property
    def parts(self) -> list[Any]:
        rebuilt = _Rebuilt(self._job, list(self._given), self._views)
        return [part for parts in rebuilt.parts.values() for part in parts]

    def run(self, rows: Selection, **trial: Any) -> Result:
        """Give the rows to a new instance, rank by rank. `trial` has further fields of a `Trial`."""
        (result,) = self._one_process.run({}, [replace(self._trial(rows), **trial)])
        if result.problem:
            raise NoValue(f"the audit ran the metric again and got no value: {result.problem}")
        return result

    def judge(self, rows: Selection, values: Mapping[int, Any], *, exactly: bool = False) -> Finding:
        self.run(rows)
        finding = self._judge.evaluate(_evaluation(rows, values), exactly=exactly)
        if finding.random:
            raise NoValue("the metric is random: it gives another value each time, even on the same rows")
        return finding

    def expect(self, rows: Selection) -> Expectation:
        """Return the value of these rows, with the tolerance for it."""
        self.run(rows)
        return self._judge.expect(_evaluation(rows, {}))

    def instability(self, rows: Selection) -> str:
        """Say what the value depends on beside these rows, if anything."""
        expectation = self.expect(rows)
        with (
            _noting_inputs() as inputs
        ):  # In a trial of its own, since the first also imports and fills caches.
            self.run(rows, seed=100)
        logs = Path(self._job.built(next(iter(self._given))).snapshot.file).parents[1]
        if outside := [one for one in inputs if not Path(one).is_relative_to(logs)]:
            return f"the metric reads {outside[0]}, which may have held something else when the script ran"
        if isinstance(expectation, AnyOrder) and expectation.others:
            return "the metric's value depends on the order of the batches"
        (computed_early,) = self._one_process.run({"early_computes": _EARLY_COMPUTES}, [self._trial(rows)])
        if not expectation.compare(computed_early.value).passed:
            return "the metric's value depends on its earlier compute() calls"
        return ""

    def _trial(self, rows: Selection) -> Trial:
        by_rank = sorted(_evaluation(rows, {}).batches, key=lambda dealt: dealt[0])
        return Trial(tuple(batch for _, batch in by_rank))


def _evaluation(rows: Selection, values: Mapping[int, Any]) -> Evaluation:
    ranks: dict[int, list[_RecordedBatch]] = {}
    for source, pieces in rows.items():
        for rank, some in pieces.items():
            ranks.setdefault(rank, []).extend(_RecordedBatch(source, piece) for piece in some)
    for batches in ranks.values():
        batches.sort(key=lambda batch: batch.piece.update.at)
    return Evaluation(in_turns(ranks), values)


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
