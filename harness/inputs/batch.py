"""Between tensors and the NumPy copies that references read and that travel between processes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

Batch = tuple[Any, ...]
"""The arguments of one `update()`: tensors, or dictionaries of them."""


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching leaves of like-shaped tuples and dictionaries."""
    if isinstance(first, Mapping):
        return {key: map_leaves(function, first[key], *(other[key] for other in others)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def to_numpy(tree: Any) -> Any:
    """An exact copy that shares no memory with `tree`. NumPy has no bfloat16, so that becomes float32."""

    def copy(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            dtype = torch.float32 if leaf.dtype == torch.bfloat16 else leaf.dtype
            return leaf.detach().to("cpu", dtype, copy=True).numpy()
        if isinstance(leaf, list):
            return np.array([to_numpy(item) for item in leaf])
        return np.array(leaf)

    return map_leaves(copy, tree)


def to_tensors(tree: Any, dtype: str, device: torch.device) -> Any:
    """Fresh tensors on `device`, with floating-point arrays rounded to `dtype`."""

    def convert(array: Any) -> torch.Tensor:
        tensor = torch.from_numpy(np.array(array))
        return tensor.to(device, getattr(torch, dtype) if tensor.is_floating_point() else tensor.dtype)

    return map_leaves(convert, tree)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """All rows of at least one NumPy batch, in order."""
    joined: Batch = map_leaves(lambda *arrays: np.concatenate(arrays), *batches)
    return joined
