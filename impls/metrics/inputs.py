"""Checks and converts the inputs of `update()`. No value is read on the host, so none waits for a device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError


def by_position(names: Sequence[str], inputs: Sequence[Any]) -> Sequence[Any]:
    """Return an input for each name. They may have come as the values of one dictionary."""
    if len(inputs) == 1 and isinstance(inputs[0], Mapping) and all(name in inputs[0] for name in names):
        inputs = [inputs[0][name] for name in names]
    if len(inputs) != len(names):
        given = [list(one) if isinstance(one, Mapping) else type(one).__name__ for one in inputs]
        raise UsageError(f"update() takes ({', '.join(names)}), or a dictionary with those keys; got {given}")
    return inputs


def same_rows(
    names: Sequence[str], inputs: Sequence[Any], form: Callable[[str, Tensor], Tensor]
) -> tuple[Tensor, ...]:
    """Check that the inputs, or one dictionary's values, share rows and a device. `form` shapes each."""
    inputs = by_position(names, inputs)
    tensors = tuple([form(name, _real(name, value)) for name, value in zip(names, inputs, strict=True)])
    first = tensors[0]
    for name, tensor in zip(names[1:], tensors[1:], strict=True):
        if tensor.shape[0] != first.shape[0]:
            raise UsageError(
                f"update(): {names[0]} has {len(first)} rows but {name} has {len(tensor)}. "
                "Give both the same number of rows."
            )
        if tensor.device != first.device:
            raise UsageError(
                f"update(): {names[0]} is on {first.device} but {name} is on {tensor.device}. "
                "Move them to one device."
            )
    return tensors


def column(name: str, tensor: Tensor) -> Tensor:
    if tensor.ndim == 1:
        return tensor
    if tensor.shape[1:] not in ((), (1,)):
        raise UsageError(
            f"update(): {name} must have shape (N,) or (N, 1), not {tuple(tensor.shape)}. "
            "Give one value for each row."
        )
    return tensor.reshape(-1)


def matrix(name: str, tensor: Tensor, num_classes: int) -> Tensor:
    if tensor.ndim != 2 or tensor.shape[1] != num_classes:
        raise UsageError(
            f"update(): {name} must have shape (N, num_classes) = (N, {num_classes}), not "
            f"{tuple(tensor.shape)}. Give one column for each class, "
            "or create the metric with the num_classes that your data has."
        )
    return tensor


def as_given(name: str, tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else tensor.reshape(1)


def same_shape(names: Sequence[str], inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    """Check two inputs of one shape. One may have a second dimension of size 1 that the other lacks."""
    first, second = same_rows(names, inputs, as_given)
    if first.ndim != second.ndim:
        first, second = without_channel(first, second.ndim), without_channel(second, first.ndim)
    if first.shape != second.shape:
        raise UsageError(
            f"update(): {names[0]} has shape {tuple(first.shape)} but {names[1]} has "
            f"{tuple(second.shape)}. Give both the same shape."
        )
    return first, second


def without_channel(tensor: Tensor, ndim: int) -> Tensor:
    """Drop a second dimension of size 1, if that leaves `ndim` dimensions."""
    return tensor.squeeze(1) if tensor.ndim == ndim + 1 > 1 else tensor


def not_ignored(target: Tensor, ignore_index: int | None) -> Tensor | None:
    """Mark the labels that count, or return None if all do. In a narrow type, -100 would wrap round."""
    if ignore_index is None:
        return None
    return (target.double() if target.is_floating_point() else target.long()) != ignore_index


def only(kept: Tensor | None, marks: Tensor) -> Tensor:
    """Clear the marks of ignored rows."""
    return marks if kept is None else marks & kept


def count_true(marks: Tensor, dim: int | None = None) -> Tensor:
    # On XLA, count_nonzero gives a bool for bools, and along a dimension the wrong shape.
    return marks.sum(dim) if marks.device.type == "xla" else torch.count_nonzero(marks, dim)


def labels(values: Tensor, num_classes: int, kept: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return labels that are safe to index with, and how many kept values are not whole numbers in range."""
    safe = values.long().clamp(0, num_classes - 1)
    return safe, count_true(only(kept, safe != values))


def count_bad_scores(scores: Tensor, kept: Tensor | None = None) -> Tensor:
    """Count the kept probabilities that are outside [0, 1], which a NaN is not."""
    return count_true(only(kept, (scores < 0) | (scores > 1)))


def floating(values: Tensor) -> Tensor:
    """Convert integers to float64. Joined with half-precision rows, they would be rounded to that type."""
    return values if values.is_floating_point() else values.double()


def _real(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise UsageError(
            f"update(): {name} must be a tensor, not a {type(value).__name__}. "
            "Convert it with torch.as_tensor()."
        )
    if value.is_complex() or value.layout != torch.strided:
        raise UsageError(
            f"update(): {name} must be a dense tensor of real numbers, not {value.layout} {value.dtype}"
        )
    return value.detach() if value.requires_grad else value
