"""Records which rows of its dataset a DataLoader delivers in each batch, and what the loop does with them."""

import atexit
import os
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Sized
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import CO_GENERATOR
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils import data

from ...backends import backend_in_use
from ...inputs.batch import leaves
from ...inputs.samples import sample_rows
from ..events import (
    CUTS,
    FOLDER_VARIABLE,
    Batching,
    BatchRead,
    Cut,
    Model,
    ModelCalled,
    ModelReturned,
    Origin,
    PassEnded,
    PassMarked,
    PassSign,
    PassStarted,
)
from ..row_keys import Keys
from .hooks import TrainingCalls
from .log import LogWriter
from .models import ModelWatch
from .origins import Origins
from .recutting import batching_of, recut

_ATTRIBUTE = "_metricbench_pass"
_WATCHED_BATCHES = 64
"""A loop may fetch this many batches before it calls a model, as one that accumulates gradients does."""
_RANDOM_BATCHES = 3
"""For how many batches of a pass the random generators are looked at."""


class Steps(NamedTuple):
    """How often backward calls and optimizer steps have been found to have happened."""

    backward: int = 0
    optimizer: int = 0


@dataclass
class LoaderState:
    origin: Origin
    batching: Batching
    length: int | None = None
    """What the script's `len(loader)` gave. A call of ours could make a sampler shuffle again."""


@dataclass
class PassState:
    loader: LoaderState
    dataset: Any
    sampler: Any
    """What yields the indices of each batch."""
    batches: int | None
    in_order: bool
    workers: int
    log: LogWriter | None = None
    """The log that has its start."""
    origin: Origin | None = None
    delivered: int = 0
    ended: bool = False
    read_ahead: bool = False
    """Whether it was ended by a generator, which may still hold a batch for the loop."""
    pending: deque[Any] = field(default_factory=deque)
    """The indices of the batches that have been asked for and not delivered. Workers run ahead."""
    worker: int | None = None
    """The worker that made the last batch."""
    watch: ModelWatch | None = None
    used: bool = False
    """Whether the loop has asked for a batch after calling a model."""
    steps: Steps = field(default_factory=Steps)
    """As they were when it delivered its last batch."""
    generators: object = None
    signs: set[PassSign] = field(default_factory=set)


class PassRecorder:
    def __init__(
        self, log: Callable[[], LogWriter | None], recording: Callable[[None], AbstractContextManager[None]]
    ) -> None:
        self._log, self._recording = log, recording
        self._origins, self._loader_origins = Origins(), Origins()
        self._loaders: WeakKeyDictionary[Any, LoaderState] = WeakKeyDictionary()
        self._steps = Steps()
        cuts = Path(os.environ[FOLDER_VARIABLE], CUTS)
        self._cuts: dict[Origin, Cut] = pickle.loads(cuts.read_bytes()) if cuts.exists() else {}
        self.current: PassState | None = None
        """The pass that has last delivered a batch."""
        self.position: tuple[Origin | None, int] = None, 0
        """That pass's origin, and how many batches it has delivered."""
        atexit.register(self._note_last_loop_body)
        os.register_at_fork(after_in_child=self._close_watch)

    def make_loader(self, function: Callable[..., None], loader: Any, /, *args: Any, **kwargs: Any) -> None:
        function(loader, *args, **kwargs)
        if cut := self._cuts.get(self._loader(loader).origin):
            recut(loader, cut)

    def length(self, function: Callable[[Any], int], loader: Any) -> int:
        self._loader(loader).length = batches = function(loader)
        return batches

    def start(
        self, function: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any
    ) -> None:
        known, workers = self._loader(loader), loader.num_workers
        in_order = getattr(loader, "in_order", True) or not workers
        state = PassState(known, loader.dataset, loader._index_sampler, known.length, in_order, workers)
        setattr(iterator, _ATTRIBUTE, state)
        function(iterator, loader, *args, **kwargs)

    def next_index(self, function: Callable[[Any], Any], iterator: Any) -> Any:
        index = function(iterator)
        getattr(iterator, _ATTRIBUTE).pending.append(index)
        return index

    def from_worker(self, function: Callable[..., Any], iterator: Any, batch: Any, *worker: int) -> Any:
        """Older versions of torch do not say which worker made a batch."""
        getattr(iterator, _ATTRIBUTE).worker = worker[0] if worker else None
        return function(iterator, batch, *worker)

    def next_batch(self, function: Callable[[Any], Any], iterator: Any) -> Any:
        state = getattr(iterator, _ATTRIBUTE)
        self.pause_watch()
        with self._recording(None):
            self._note_loop_body(state)
        try:
            batch = function(iterator)
        except Exception as error:
            self._record(state, error)
            raise
        else:
            self._record(state, batch)
        finally:
            self.resume_watch()
        return batch

    def pause_watch(self) -> None:
        """Stop looking for models, which slows Python's calls down."""
        if self.current and self.current.watch:
            self.current.watch.pause()

    def resume_watch(self) -> None:
        if self.current and self.current.watch:
            self.current.watch.resume()

    def _close_watch(self) -> None:
        if self.current and self.current.watch:
            self.current.watch.close()

    def _loader(self, loader: Any) -> LoaderState:
        if type(loader).__hash__ is None:  # A subclass that is a dataclass.
            return LoaderState(self._loader_origins.next(type(loader.dataset)), batching_of(loader))
        if loader not in self._loaders:
            origin = self._loader_origins.next(type(loader.dataset))
            self._loaders[loader] = LoaderState(origin, batching_of(loader))
        return self._loaders[loader]

    def _note_loop_body(self, state: PassState) -> None:
        """Note what the loop has done since this pass's last batch, now that it asks for another."""
        if not state.watch:
            return
        models = state.watch.models
        state.used = bool(models)
        state.watch.end_batch()
        # If another pass has delivered meanwhile, the training may have been on that one's batches.
        if self._has_trained(state) and (state is self.current or not _only_evaluate(models)):
            self._mark(state, "training")
        if "training" in state.signs or state.delivered > _WATCHED_BATCHES:
            state.watch.close()
        if state.delivered <= _RANDOM_BATCHES and state.generators != _generators():
            self._mark(state, "random")

    def _note_last_loop_body(self) -> None:
        """A loop that fetches ahead, or has a single batch, may train only after its last request."""
        self._close_watch()
        state = self.current
        if not state or not state.watch or state.used or not (models := state.watch.models):
            return
        if self._has_trained(state) and not _only_evaluate(models):
            self._mark(state, "training")

    def _has_trained(self, state: PassState) -> bool:
        """A backward call alone is no training in eval mode, as in an attack or a saliency map."""
        steps, models = self._count_steps(), state.watch.models if state.watch else []
        in_eval_mode = bool(models) and not any(model.training for model in models)
        backward = steps.backward > state.steps.backward
        return steps.optimizer > state.steps.optimizer or (backward and not in_eval_mode)

    def _count_steps(self) -> Steps:
        backward, optimizer = self._steps
        self._steps = Steps(backward + TrainingCalls.backward, optimizer + TrainingCalls.step)
        TrainingCalls.backward = TrainingCalls.step = False
        return self._steps

    def _mark(self, state: PassState, sign: PassSign) -> None:
        if sign not in state.signs and state.origin and (log := self._log()):
            state.signs.add(sign)
            log.write(PassMarked(state.origin, sign))

    def _write_model(self, origin: Origin, model: Model) -> None:
        if log := self._log():
            log.write(ModelCalled(origin, model))

    def _write_output(self, origin: Origin, model: int, keys: list[Keys]) -> None:
        if (log := self._log()) and (blob := log.put(None, pickle.dumps(keys))):
            log.write(ModelReturned(origin, model, blob))

    def _note_delivery(self, state: PassState, origin: Origin, world_size: int) -> None:
        if state is not self.current:
            self._note_last_loop_body()
        if not state.watch:
            # Outputs serve to check the order in which the ranks' rows are gathered.
            write_output = partial(self._write_output, origin) if world_size > 1 else None
            state.watch = ModelWatch(partial(self._write_model, origin), write_output)
            state.generators = _generators()
            if any("sanity_check" in frame.f_code.co_name for frame, _ in walk_stack(sys._getframe())):
                self._mark(state, "sanity-check")
        state.delivered += 1
        state.steps = self._count_steps()
        self.current, self.position = state, (origin, state.delivered)

    def _record(self, state: PassState, batch: Any) -> None:
        """`batch` is an exception if the pass has ended, or the dataset has raised."""
        index = state.pending.popleft() if state.pending else None
        if not (log := self._log()):
            return
        with self._recording(None):
            state.origin = state.origin or self._origins.next(type(state.dataset))
            state.ended = isinstance(batch, StopIteration)
            if not isinstance(batch, Exception):
                self._note_delivery(state, state.origin, log.world_size)
            if log.is_recording(None):
                if state.log is not log:
                    state.log = log
                    _write_start(log, state.origin, state)
                if state.ended:
                    log.write(PassEnded(state.origin))
                elif not isinstance(batch, Exception):
                    _write_batch(log, state.origin, state, index, batch)
            if state.ended:  # `current` must not keep a dataset in memory that the script has let go.
                state.dataset = state.sampler = None
                state.read_ahead = _is_read_by_generator()
                if state.watch and state.used and not state.read_ahead:
                    state.watch.close()


def _only_evaluate(models: list[Model]) -> bool:
    return bool(models) and not any(model.training and model.with_gradients for model in models)


def _is_read_by_generator() -> bool:
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    reader = next(one for one in frames if not str(one.f_globals.get("__name__")).startswith("metricbench."))
    return bool(reader.f_code.co_flags & CO_GENERATOR)


def _generators() -> object:
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002 - it is the script's generator
    return backend_in_use().generator_state(), random.getstate(), pickle.dumps(numpy_state["state"])


def _write_batch(log: LogWriter, origin: Origin, state: PassState, index: Any, batch: Any) -> None:
    stream = isinstance(state.dataset, data.IterableDataset)
    indices = _indices(index) if state.in_order and not stream else None
    asked = len(index) if isinstance(index, list) else None
    count = len(indices) if indices is not None else _count_rows(batch, asked)
    samples = sample_rows(batch, count) if stream or indices is not None else None
    if rows := log.put(None, pickle.dumps((indices, samples))):
        log.write(BatchRead(origin, rows, count, state.worker))


def _count_rows(batch: Any, asked: int | None) -> int:
    """Count the rows of a batch that has no indices. A stream may give fewer than were asked for."""
    lengths = [len(one) for one in leaves(batch) if isinstance(one, torch.Tensor | np.ndarray) and one.ndim]
    if asked is None:
        return lengths[0] if lengths else 1
    if asked not in lengths and len(set(lengths)) == 1 and lengths[0] < asked:
        return lengths[0]
    return min(asked, len(batch)) if isinstance(batch, list) and asked not in lengths else asked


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
        start = PassStarted(
            origin,
            size,
            blob,
            state.batches,
            selects,
            drop_last,
            loader=state.loader.origin,
            batching=state.loader.batching,
            workers=state.workers,
            stream=isinstance(state.dataset, data.IterableDataset),
        )
        log.write(start)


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
