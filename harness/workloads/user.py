"""Runs a function registered with `@mb.workload`, and explains what is wrong with its batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ..backends import backend_for
from ..errors import UsageError
from ..inputs import OWN, input_kind
from ..inputs.batch import Batch, count_rows, leaves
from ..inputs.lists import ListInputs
from ..inputs.own import as_batch
from ..plugins.contract import Context
from ..plugins.registry import UserWorkload
from .repeats import sampler_uses
from .workload import KeywordFeeding

_MOST_BATCHES = 100_000


class UserLoop(KeywordFeeding):
    reuses_buffers = True

    def __init__(self, entry: UserWorkload, ctx: Context) -> None:
        self._name = f'workload "{entry.name}"'
        self._kind = OWN if entry.inputs == OWN.name else input_kind(entry.inputs)
        self._columns = self._kind.columns
        self._device = ctx.device
        # Forked ranks would otherwise all draw the same rows, on which a metric that never merges is right.
        torch.manual_seed(seed := ctx.params["seed"] + ctx.rank)
        backend_for(ctx.device).seed_device(seed)
        self._samplers = sampler_uses()
        self._samplers.clear()
        self._one_pass = entry.set_up(ctx)
        if not callable(self._one_pass):
            raise UsageError(
                f"{self._name} returned {_describe(self._one_pass)}. It must do its set-up, and then "
                "return a function that yields one pass of batches each time it is called."
            )
        self._restore_generators = backend_for(ctx.device).save_generator(ctx.device)

    def padding(self, epoch: Sequence[Batch]) -> int:
        """An epoch with another number of rows than a sampler's is not its shard, or has lost the padding."""
        return self._samplers.get(sum(count_rows(batch) or 0 for batch in epoch), 0) if self._samplers else 0

    def rewind(self) -> None:
        self._restore_generators()

    def stream(self) -> Iterator[Batch]:
        batches = self._one_pass()
        if not isinstance(batches, Iterable) or isinstance(batches, torch.Tensor):
            raise UsageError(
                f"{self._name}: its function returned {_describe(batches)}. It must yield {self._form()} "
                "for each batch."
            )
        for index, yielded in enumerate(batches):
            if index == _MOST_BATCHES:
                raise UsageError(
                    f"{self._name} has yielded {_MOST_BATCHES:,} batches and has not stopped. A pass must "
                    'end, for example after ctx.params["batches"] batches.'
                )
            yield self._checked(yielded, index)

    def _checked(self, yielded: Any, index: int) -> Batch:
        if not self._columns:  # Without an input kind, a batch is any tree.
            self._check_tensors(yielded, "a tensor", index)
            return as_batch(yielded)
        batch = tuple(yielded) if isinstance(yielded, tuple | list) else (yielded,)
        if len(batch) != len(self._columns):
            raise UsageError(f"{self._name}: batch {index} is {_describe(yielded)}. Yield {self._form()}.")
        if isinstance(self._kind, ListInputs):
            batch = tuple(map(self._kind.as_rows, batch))
        check = self._check_list if isinstance(self._kind, ListInputs) else self._check_part
        for column, part in zip(self._columns, batch, strict=True):
            check(part, column, index)
        return batch

    def _check_list(self, part: Any, column: str, index: int) -> None:
        if not isinstance(part, list):
            raise UsageError(
                f"{self._name}: {column} of batch {index} is {_describe(part)}. Yield {self._form()} as "
                "lists with one item a row."
            )
        if self._kind.has_tensors:
            self._check_tensors(part, f"a tensor in {column}", index)

    def _check_tensors(self, tree: Any, name: str, index: int) -> None:
        for leaf in leaves(tree):
            if isinstance(leaf, torch.Tensor):
                self._check_part(leaf, name, index)

    def _check_part(self, part: Any, column: str, index: int) -> None:
        if isinstance(part, torch.Tensor):
            if part.device.type != self._device.type:
                raise UsageError(
                    f"{self._name}: {column} of batch {index} is on {part.device}, but the case runs on "
                    f"{self._device}. Put the model and the data on ctx.device."
                )
        elif isinstance(part, Mapping) and part:
            for key, value in part.items():
                self._check_part(value, f"{column}[{key!r}]", index)
        else:
            raise UsageError(
                f"{self._name}: {column} of batch {index} is {_describe(part)}. Yield {self._form()} as "
                "torch tensors."
            )

    def _form(self) -> str:
        return f"({', '.join(self._columns) or 'the arguments of update()'})"


def _describe(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of length {len(value)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
