"""Gives a metric that is a function the form of an object, so that it is recorded and replayed as one."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch

_ROW_KEYWORDS = (
    "preds",
    "target",
    "input",
    "indexes",
    "y_true",
    "y_pred",
    "y_score",
    "y_prob",
    "sample_weight",
)


def split_arguments(
    args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], tuple[Any, ...], dict[str, Any]]:
    """Return the positional and the named arguments that hold rows, and then those that are settings."""
    count = next((at for at, one in enumerate(args[:2]) if not _has_rows(one)), 2)
    named = {name: one for name, one in kwargs.items() if name in _ROW_KEYWORDS and _has_rows(one)}
    return args[:count], named, args[count:], {name: kwargs[name] for name in kwargs if name not in named}


class FunctionMetric:
    """Keeps the rows that it is given, and calls the function once on all of them."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self._batches: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def reset(self) -> None:
        self._batches = []

    def update(self, *rows: Any, **named: Any) -> None:
        self._batches.append((rows, named))

    def compute(self) -> Any:
        rows = map(_joined, zip(*(rows for rows, _ in self._batches), strict=True))
        named = {name: _joined([one[name] for _, one in self._batches]) for name in self._batches[0][1]}
        return self._function(*rows, *self._args, **named, **self._kwargs)


def _has_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _joined(parts: Any) -> Any:
    if isinstance(parts[0], torch.Tensor):
        return torch.cat(list(parts))
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain(*parts))
