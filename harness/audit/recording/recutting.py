"""Cuts the batches of a DataLoader differently, in the one run of `--rerun` that is meant to."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from unittest.mock import patch

from torch.utils import data

from ..events import Batching, Cut


class SplitBatches:
    """Splits each batch of a script's own batch sampler. It joins none, since they may differ in shape."""

    def __init__(self, batch_sampler: Any, cut: Cut) -> None:
        self.batch_sampler, self._cut = batch_sampler, cut
        self._dropped = _dropped_rows(batch_sampler, cut)

    def __iter__(self) -> Iterator[list[Any]]:
        missing = dict.fromkeys(self._dropped)
        for batch in map(list, self.batch_sampler):
            for index in batch if missing else ():
                missing.pop(int(index), None)
            yield from self._split(batch)
        yield from self._split(list(missing))

    def __len__(self) -> int:
        len(self.batch_sampler)  # If that raises, the script expects it to.
        return self._cut.batches + len(list(self._split(self._dropped)))

    def __getattr__(self, name: str) -> Any:
        if name == "batch_sampler":  # As while it is copied.
            raise AttributeError(name)
        return getattr(self.batch_sampler, name)

    def _split(self, batch: list[Any]) -> Iterator[list[Any]]:
        return (batch[start : start + self._cut.size] for start in range(0, len(batch), self._cut.size))


def _dropped_rows(batch_sampler: Any, cut: Cut) -> list[int]:
    """List the rows that a batch sampler leaves out only because they fill no batch.

    A copy with a batch size of 1 gives all the rows that it is meant to. If it has no such setting, the
    guess from its indices stands.
    """
    settings = getattr(batch_sampler, "__dict__", {}).items()
    sizes = [name for name, value in settings if type(value) is int and value == cut.size_as_given]
    if cut.left_out and sizes:
        with suppress(Exception):
            single = copy.copy(batch_sampler)
            vars(single).update(dict.fromkeys([name for name in sizes if "batch" in name] or sizes, 1))
            most = cut.batches * cut.size + len(cut.left_out)
            meant = [int(row) for (row,) in islice(single, most)]
            if len(meant) > cut.batches:  # Otherwise it has counted its batches beforehand.
                return sorted(set(meant) & set(cut.left_out))
    return list(cut.dropped)


def batching_of(loader: Any) -> Batching:
    if type(loader.batch_sampler) is data.BatchSampler:
        return "size"
    if loader.batch_sampler is None and type(loader.sampler) is data.BatchSampler:
        return "size"
    return "dataset" if loader.batch_sampler is None else "sampler"


def recut(loader: Any, cut: Cut) -> None:
    """Change a loader that has just been made, so that its length and its attributes fit its new batches."""
    changes = {"num_workers": 0, "persistent_workers": False, "prefetch_factor": None, "timeout": 0}
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    batching, batches = batching_of(loader), getattr(loader, name)
    vars(loader).update(changes, drop_last=False)
    loader.multiprocessing_context = None
    if batching == "size":
        vars(loader)[name] = data.BatchSampler(batches.sampler, cut.size, drop_last=False)
        if loader.batch_size:
            vars(loader)["batch_size"] = cut.size
    elif batching == "sampler":
        vars(loader)[name] = SplitBatches(batches, cut)


def evaluate_in_trainer(function: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the Trainer's evaluation loop, which weighs each loss by the batch size in its arguments."""
    loader = args[0] if args else kwargs.get("dataloader")
    if type(batches := getattr(loader, "batch_sampler", None)) is not data.BatchSampler:
        return function(trainer, *args, **kwargs)
    with patch.object(type(trainer.args), "eval_batch_size", batches.batch_size):
        return function(trainer, *args, **kwargs)
