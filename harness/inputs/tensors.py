"""Converts between tensors and the NumPy copies that references read and that processes exchange."""

import random
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from ..backends import backend_in_use
from .batch import leaves, map_leaves
from .kind import InputKind, Params, Shape
from .lists import ListInputs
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
) -> tuple[Any, ...]:
    """Draw a batch of `shape`: its rows, then the positions in each. Tensors are filled piece by piece."""
    if isinstance(kind, ListInputs):
        rows, *length = shape
        lists = kind.draw_rows(rng, rows, length[0], params) if length else kind.draw(rng, rows, params)
        return tuple(to_tensors(lists, dtype, device))
    if dtype == "uint8":
        params = {**params, **kind.integer_params}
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


def identical(tensor: Any, copy: Any) -> bool:
    """Compare two parts of a batch bit for bit, so that NaN equals NaN. Reproducers embed this."""
    if not isinstance(tensor, torch.Tensor) or not isinstance(copy, torch.Tensor):
        return tensor is copy or np.asarray(tensor).tobytes() == np.asarray(copy).tobytes()
    if (tensor.shape, tensor.dtype) != (copy.shape, copy.dtype):
        return False
    if tensor.is_complex():
        return identical(torch.view_as_real(tensor), torch.view_as_real(copy))
    if tensor.dtype == torch.bool:  # A copy has the byte 1 for every true byte, such as 255.
        return identical(tensor.to(torch.uint8), copy.to(torch.uint8))
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    now, before = tensor.detach().view(integers), copy.detach().view(integers)
    if type(now) is torch.Tensor and now.is_cpu:  # NumPy compares several times as fast as torch does.
        return np.array_equal(now.numpy(), before.numpy())
    return bool((now == before).all())


def seed_everything(seed: int) -> None:
    """Seed the global generators that a user's code may draw from."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    # For a GPU that is not in use, torch.manual_seed would record a stack, which takes a millisecond.
    (torch.default_generator.manual_seed if backend_in_use().on_host else torch.manual_seed)(seed)


def float_types(tree: Any) -> set[str]:
    """Name the types of the floating-point tensors in `tree`, such as "float32"."""
    floats = (one for one in leaves(tree) if isinstance(one, torch.Tensor) and one.is_floating_point())
    return {str(one.dtype).removeprefix("torch.") for one in floats}


def narrowest(types: set[str]) -> str:
    """Return the type that sets the tolerance for inputs of these types."""
    return next((half for half in ("bfloat16", "float16") if half in types), "float32")
