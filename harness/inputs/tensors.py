"""Converts between tensors and the NumPy copies that references read and that processes exchange."""

from math import prod
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from .batch import leaves, map_leaves
from .kind import InputKind, Params, Shape
from .pieces import pieces


def to_numpy(tree: Any) -> Any:
    """Copy each tensor of `tree` into an array. NumPy has no bfloat16, so that becomes float32."""

    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        dtype = torch.float32 if leaf.dtype == torch.bfloat16 else leaf.dtype
        return leaf.detach().to("cpu", dtype, copy=True).numpy()

    return map_leaves(copy, tree)


def to_tensors(tree: Any, dtype: str | None, device: torch.device | str) -> Any:
    """Copy each array of `tree` into a tensor on `device`, with floats rounded to `dtype`.

    Without a `dtype` the tree is a user's batch: its tensors are copied there, and its arrays stay arrays.
    """

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device, copy=True)
        if not isinstance(leaf, np.ndarray):
            return leaf
        if dtype is None:
            return leaf.copy()
        tensor = torch.from_numpy(np.array(leaf))
        return tensor.to(device, getattr(torch, dtype) if tensor.is_floating_point() else tensor.dtype)

    return map_leaves(convert, tree)


def draw_batch(
    kind: InputKind, rng: Generator, shape: Shape, params: Params, dtype: str, device: torch.device
) -> tuple[torch.Tensor, ...]:
    """Draw a batch of `shape`: its rows, then the positions in each. It is filled piece by piece."""
    ones = kind.fold(kind.draw(np.random.default_rng(0), 1, params), (1,) * len(shape[1:]))
    views, dims = kind.by_position(to_tensors(ones, dtype, "cpu"))
    sizes = [[*shape, *view.shape[dims:]] for view in views]
    if kind.has_classes and kind.class_axis == 1:
        sizes[0].insert(1, sizes[0].pop())
    batch = tuple(view.new_empty(size, device=device) for view, size in zip(views, sizes, strict=True))
    for piece, dims in pieces(kind, batch):
        for view, drawn in zip(piece, kind.draw(rng, prod(piece[0].shape[:dims]), params), strict=True):
            view.copy_(torch.from_numpy(drawn).view(view.shape))
    return batch


def float_types(tree: Any) -> set[str]:
    """Name the types of the floating-point tensors in `tree`, such as "float32"."""
    floats = (one for one in leaves(tree) if isinstance(one, torch.Tensor) and one.is_floating_point())
    return {str(one.dtype).removeprefix("torch.") for one in floats}


def narrowest(types: set[str]) -> str:
    """Return the type that sets the tolerance for inputs of these types."""
    return next((half for half in ("bfloat16", "float16") if half in types), "float32")
