"""A user's own batches: checks them, and stands in for an input kind where a metric has none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from math import prod
from typing import Any, NoReturn

import numpy as np

from ..errors import UsageError
from .batch import Batch, Rows, arguments, count_bytes, leaves, map_leaves
from .kind import InputKind, Params

MOST_BATCHES = 1000
MOST_BYTES = 256 << 20
"""Every scenario sends batches to the ranks, and runs the metric on them several times."""


class OwnInputs(InputKind):
    """The kind of a metric that takes only the user's own batches. It can make no rows of its own."""

    name = "own"
    columns = ()

    def draw(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "the metric names no kind of `inputs`, so metricbench cannot generate data for it. "
            "It runs only on its own batches or workload."
        )

    draw_shard = validate = readout = draw


@dataclass(frozen=True, eq=False)
class OwnBatches:
    """Checked copies of a user's batches, on the CPU and in plain tuples, lists and dictionaries."""

    batches: tuple[Rows, ...]
    classes: int | None = None
    """The `num_classes` that a workload was set up with. Otherwise it is the width of the first argument."""

    @classmethod
    def collect(cls, given: Any, *, split: bool) -> OwnBatches:
        """Raise `UsageError` for bad batches. An iterator is not read beyond the limits."""
        if (
            isinstance(given, str | bytes | Mapping)
            or hasattr(given, "shape")
            or not isinstance(given, Iterable)
        ):
            raise UsageError(
                f"the batches are a {type(given).__name__}. Give a list, such as [(preds, target), ...]."
            )
        batches: list[Rows] = []
        size = 0
        for index, batch in enumerate(map(as_batch, given)):
            size += count_bytes(batch)
            if index == MOST_BATCHES or size > MOST_BYTES:
                raise UsageError(
                    f"the batches are over the limit of {MOST_BATCHES:,} batches and {MOST_BYTES >> 20} MiB. "
                    "Give fewer or smaller ones: a handful that differ from each other is enough."
                )
            if not batch:
                raise UsageError(f"batch {index} is empty. Give it the arguments of one update().")
            batches.append(Rows.of(map_leaves(_true_as_1, plain_copy(batch, f"batch {index}")), split=split))
        if not any(batches):
            what = "the batches have no rows" if batches else "there are no batches"
            raise UsageError(f"{what}. Give at least one batch that holds the arguments of an update().")
        return cls(tuple(batches))

    @cached_property
    def tensor_types(self) -> set[Any]:
        import torch

        found = leaves([rows.dataset for rows in self.batches])
        return {one.dtype for one in found if isinstance(one, torch.Tensor)}

    @cached_property
    def has_bools(self) -> bool:
        found = leaves([rows.dataset for rows in self.batches])
        return any(getattr(one, "ndim", 0) and str(one.dtype) in ("bool", "torch.bool") for one in found)

    @cached_property
    def can_cut(self) -> bool:
        return not any(rows.whole for rows in self.batches)

    def params(self, kind: InputKind, given: Params) -> dict[str, Any]:
        """Add `num_classes` to the `given` parameters, if the kind needs it and they lack it."""
        shape: Any = getattr(arguments(self.batches[0].dataset)[0], "shape", ())
        classes = self.classes or (int(shape[kind.class_axis]) if len(shape) > 1 else None)
        return ({"num_classes": classes} if kind.has_classes and classes else {}) | dict(given)

    def digest(self) -> str:
        from .tensors import to_numpy

        return digest([(to_numpy(rows.dataset), rows.whole) for rows in self.batches])

    def fit(self, kind: InputKind) -> bool:
        """Tell whether the batches have the arguments and dimensions of the rows that `kind` draws."""
        if not kind.columns or not isinstance(first := self.batches[0].dataset, tuple):
            return False
        drawn = kind.draw(np.random.default_rng(0), prod(kind.usual_shape), {"num_classes": 2})
        drawn = kind.fold(drawn, kind.usual_shape)
        ours, theirs = ([min(getattr(one, "ndim", 0), 3) for one in batch] for batch in (drawn, first))
        return ours == theirs


def _true_as_1(leaf: Any) -> Any:
    """Give an array's true bools the byte 1, as torch's copy does. The scenario `bools` tries 255."""
    is_bools = isinstance(leaf, np.ndarray) and leaf.ndim > 0 and leaf.dtype == bool
    return leaf.view(np.uint8) != 0 if is_bools else leaf


def as_batch(given: Any) -> Batch:
    """Read a tuple as positional arguments, a mapping as keyword arguments, and all else as one argument."""
    return (
        tuple(given) if isinstance(given, tuple) else dict(given) if isinstance(given, Mapping) else (given,)
    )


def plain_copy(value: Any, place: str) -> Any:
    """Copy part of a batch to the CPU, in types that any process can unpickle. `place` names it in errors."""
    import torch

    if isinstance(value, Mapping):
        return {key: plain_copy(part, f"{place}[{key!r}]") for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [plain_copy(part, f"{place}[{index}]") for index, part in enumerate(value)]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        with torch.inference_mode(False):
            return value.detach().as_subclass(torch.Tensor).to("cpu", copy=True).contiguous()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O":
        return value.copy()
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    raise UsageError(
        f"{place} is a {type(value).__name__}. A batch may hold only dense tensors, arrays, numbers and "
        "strings, which may be nested in lists, tuples and dictionaries."
    )


def digest(tree: Any) -> str:
    """Hash the structure and the content of a tree of NumPy arrays and plain values."""
    outline = map_leaves(lambda one: (one.shape, one.dtype) if isinstance(one, np.ndarray) else one, tree)
    whole = sha256(ascii(outline).encode())
    for one in leaves(tree):
        if isinstance(one, np.ndarray):
            whole.update(np.ascontiguousarray(one).view(np.uint8).data if one.size else b"")
    return whole.hexdigest()
