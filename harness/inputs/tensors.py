"""Converts between tensors and the NumPy copies that references read and that processes exchange."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .batch import map_leaves


def to_numpy(tree: Any) -> Any:
    """Copy each tensor of `tree` into an array. NumPy has no bfloat16, so that becomes float32."""

    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        dtype = torch.float32 if leaf.dtype == torch.bfloat16 else leaf.dtype
        return leaf.detach().to("cpu", dtype, copy=True).numpy()

    return map_leaves(copy, tree)


def to_tensors(tree: Any, dtype: str, device: torch.device | str) -> Any:
    """Copy each array of `tree` into a tensor on `device`, with floats rounded to `dtype`."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        tensor = torch.from_numpy(np.array(leaf))
        return tensor.to(device, getattr(torch, dtype) if tensor.is_floating_point() else tensor.dtype)

    return map_leaves(convert, tree)


def copy_result(result: Any) -> Any:
    """Copy what `compute()` gave into arrays, within plain dictionaries and tuples. A list is one array."""
    if isinstance(result, Mapping):
        return {key: copy_result(part) for key, part in result.items()}
    if isinstance(result, tuple):
        return tuple(map(copy_result, result))
    return np.array([*map(copy_result, result)] if isinstance(result, list) else to_numpy(result))
