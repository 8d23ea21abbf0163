"""Checks a metric's inputs, and converts them to the shapes and types that the references expect."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]


def column(name: str, values: Any) -> NDArray[Any]:
    """Return `values`, of shape (N,) or (N, 1), with shape (N,). `name` is for the error message."""
    array = np.atleast_1d(values)
    if array.shape[1:] not in ((), (1,)):
        raise UsageError(f"{name} must have shape (N,) or (N, 1), not {array.shape}")
    return array.reshape(-1)


def floats(name: str, values: Any) -> Floats:
    return column(name, values).astype(np.float64, copy=False)


def labels(name: str, values: Any, num_classes: int) -> Labels:
    array = column(name, values)
    whole = array.astype(np.int64, copy=False)
    outside = whole.min(initial=0) < 0 or whole.max(initial=0) >= num_classes
    if outside or (array.dtype.kind == "f" and (whole != array).any()):
        row = int(np.argmax((whole < 0) | (whole >= num_classes) | (whole != array)))
        raise UsageError(
            f"{name}[{row}] is {array[row]}, but labels are whole numbers from 0 to {num_classes - 1}"
        )
    return whole


def not_ignored(ignore_index: int | None, preds: Any, target: Any) -> tuple[Any, Any]:
    """Drop the rows whose label is `ignore_index`."""
    if ignore_index is None:
        return preds, target
    kept = floats("target", target) != ignore_index
    return (preds, target) if kept.all() else (np.asarray(preds)[kept], np.asarray(target)[kept])


def from_0_to_1(name: str, values: NDArray[Any]) -> NDArray[Any]:
    if (outside := values[(values < 0) | (values > 1)]).size:
        raise UsageError(
            f"{name} holds {outside[0]}, but must be from 0 to 1. "
            "If these are logits, apply a sigmoid or a softmax first."
        )
    return values


def is_matrix(values: Any) -> bool:
    """Return whether each row has a score for each class, rather than a predicted label."""
    return np.shape(values)[1:] not in ((), (1,))


def matrix(name: str, values: Any, num_classes: int, parameter: str = "num_classes") -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape[1:] != (num_classes,):
        raise UsageError(f"{name} must have shape (N, {parameter}) = (N, {num_classes}), not {array.shape}")
    return array
