"""Records which rows of its dataset a DataLoader delivers in each batch."""

import pickle
from collections import deque
from collections.abc import Callable, Sized
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils import data

from ...inputs.samples import sample_rows
from ..events import BatchRead, Origin, PassEnded, PassStarted
from .log import LogWriter
from .origins import Origins

_ATTRIBUTE, _LENGTH = "_metricbench_pass", "_metricbench_length"


@dataclass
class PassState:
    dataset: Any
    sampler: Any
    """What yields the indices of each batch."""
    batches: int | None
    in_order: bool
    log: LogWriter | None = None
    """The log that has its start."""
    origin: Origin | None = None
    delivered: int = 0
    pending: deque[Any] = field(default_factory=deque)
    """The indices of the batches that have been asked for and not delivered. Workers run ahead."""


class PassRecorder:
    def __init__(
        self, log: Callable[[], LogWriter | None], recording: Callable[[None], AbstractContextManager[None]]
    ) -> None:
        self._log, self._recording = log, recording
        self._origins = Origins()
        self.position: tuple[Origin | None, int] = None, 0
        """The pass that has last delivered a batch, and how many it has delivered."""

    def length(self, function: Callable[[Any], int], loader: Any) -> int:
        """Keep what the script's `len(loader)` gives. A call of ours could make a sampler shuffle again."""
        vars(loader)[_LENGTH] = batches = function(loader)
        return batches

    def start(
        self, function: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any
    ) -> None:
        in_order = getattr(loader, "in_order", True) or not loader.num_workers
        state = PassState(loader.dataset, loader._index_sampler, vars(loader).get(_LENGTH), in_order)
        setattr(iterator, _ATTRIBUTE, state)
        function(iterator, loader, *args, **kwargs)

    def next_index(self, function: Callable[[Any], Any], iterator: Any) -> Any:
        index = function(iterator)
        getattr(iterator, _ATTRIBUTE).pending.append(index)
        return index

    def next_batch(self, function: Callable[[Any], Any], iterator: Any) -> Any:
        try:
            batch = function(iterator)
        except Exception as error:
            self._record(getattr(iterator, _ATTRIBUTE), error)
            raise
        self._record(getattr(iterator, _ATTRIBUTE), batch)
        return batch

    def _record(self, state: PassState, batch: Any) -> None:
        """`batch` is an exception if the pass has ended, or the dataset has raised."""
        index = state.pending.popleft() if state.pending else None
        if not (log := self._log()):
            return
        with self._recording(None):
            state.origin = state.origin or self._origins.next(type(state.dataset))
            if not isinstance(batch, Exception):
                state.delivered += 1
                self.position = state.origin, state.delivered
            if not log.is_recording(None):
                return
            if state.log is not log:
                state.log = log
                _write_start(log, state.origin, state)
            if isinstance(batch, StopIteration):
                log.write(PassEnded(state.origin))
            elif not isinstance(batch, Exception):
                indices = _indices(index) if state.in_order else None
                samples = None if indices is None else sample_rows(batch, len(indices))
                if rows := log.put(None, pickle.dumps((indices, samples))):
                    log.write(BatchRead(state.origin, rows))


def _write_start(log: LogWriter, origin: Origin, state: PassState) -> None:
    dataset, subsets = state.dataset, []
    while isinstance(dataset, data.Subset):
        subsets.append(_indices(dataset.indices))
        dataset = dataset.dataset
    indexed = not isinstance(dataset, data.IterableDataset) and all(one is not None for one in subsets)
    size = _length(dataset) if indexed else None
    # Batch samplers, such as Accelerate's, hold the one that chooses the rows.
    samplers = [state.sampler]
    while (inner := _inner_sampler(samplers[-1])) is not None and len(samplers) < 8:
        samplers.append(inner)
    selects = not indexed or not _offers_every_row(samplers[-1], _length(state.dataset))
    drop_last = any(getattr(sampler, "drop_last", False) is True for sampler in samplers)
    if blob := log.put(None, pickle.dumps(subsets)):
        log.write(PassStarted(origin, size, blob, state.batches, selects, drop_last))


def _inner_sampler(sampler: Any) -> Any:
    return getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))


def _offers_every_row(sampler: Any, rows: int | None) -> bool:
    if isinstance(sampler, data.DistributedSampler):
        return _length(sampler.dataset) == rows
    return isinstance(sampler, data.SequentialSampler | data.RandomSampler) and len(sampler) == rows


def _length(value: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(value) if isinstance(value, Sized) else None
    return None


def _indices(index: Any) -> Any:
    """Return a batch's indices as an array, or None if they are keys of another type."""
    with suppress(TypeError, ValueError):
        array = np.atleast_1d(np.asarray(index))
        if array.ndim == 1 and (array.dtype.kind in "iu" or not array.size):
            return array.astype(np.int64)
    return None
