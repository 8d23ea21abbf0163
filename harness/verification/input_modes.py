"""The ways in which a batch may reach `update()`. Reproducers embed these, so they use torch alone."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

Call = Callable[..., object]

BUFFERS: dict[Any, Tensor] = {}
BUSY_CYCLES = 100_000_000
UNCHECKED = ("reused", "on_busy_device")
"""The modes in which the inputs are not watched: they change on purpose, or a look would wait for them."""


class NotApplicable(Exception):
    """The metric does not offer what a step asks for, so the program says nothing about it."""


def forward_of(metric: Any) -> Call:
    """Return what to call for `forward()`: the metric itself, as Lightning does, if it is callable."""
    forward: Call | None = getattr(metric, "forward", None)
    if not callable(forward) or getattr(forward, "__func__", None) is torch.nn.Module.forward:
        raise NotApplicable("it has no forward()")
    return metric if callable(metric) else forward


def by_keyword(update: Call, names: list[str]) -> Call:
    """Return an `update` that takes keyword arguments by position, as the modes below pass them."""
    return lambda *inputs: update(**dict(zip(names, inputs, strict=True)))


def as_given(update: Call, *inputs: Any) -> object:
    return update(*inputs)


def strided(update: Call, *inputs: Any) -> None:
    """Pass each tensor as every second element of a wider one."""
    update(*tree_map_only(Tensor, lambda x: torch.stack([x, torch.zeros_like(x)], dim=-1)[..., 0], inputs))


def transposed(update: Call, *inputs: Any) -> None:
    """Pass each tensor dense, but with the rows as the innermost dimension."""
    update(*tree_map_only(Tensor, lambda x: x.transpose(0, -1).contiguous().transpose(0, -1), inputs))


def unaligned(update: Call, *inputs: Any) -> None:
    """Pass each tensor contiguous, but starting one element into its storage."""
    update(*tree_map_only(Tensor, lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x), inputs))


def channels_last(update: Call, *inputs: Any) -> None:
    """Pass each tensor dense, but with its second dimension as the innermost."""
    update(*tree_map_only(Tensor, lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1), inputs))


def cropped(update: Call, *inputs: Any) -> None:
    """Pass views that leave out a position, as `logits[:, :-1]` and `labels[:, 1:]` do."""
    first, *others = inputs
    longer = torch.cat([first, first[:, :1]], dim=1)[:, :-1]
    update(longer, *(torch.cat([x[:, :1], x], dim=1)[:, 1:] for x in others))


def reused(update: Call, *inputs: Any) -> None:
    """Pass the batch in buffers that are overwritten afterwards, as a CUDA graph's outputs are."""
    buffers: list[Tensor] = []

    def into_buffer(x: Tensor) -> Tensor:
        buffers.append(BUFFERS.setdefault((len(buffers), x.shape, x.dtype), x.clone()))
        return buffers[-1].copy_(x)

    update(*tree_map_only(Tensor, into_buffer, inputs))
    for buffer in buffers:
        buffer.zero_()


def with_grad(update: Call, *inputs: Any) -> None:
    """Pass floats as part of an autograd graph, as in training. The second argument is data, and is not."""
    tracked = tree_map_only(
        Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()).clone(), inputs
    )
    update(tracked[0], *inputs[1:2], *tracked[2:])


def in_inference_mode(update: Call, *inputs: Any) -> None:
    with torch.inference_mode():
        update(*tree_map_only(Tensor, Tensor.clone, inputs))


def under_autocast(update: Call, *inputs: Any) -> None:
    devices = (x.device.type for x in tree_leaves(inputs) if isinstance(x, Tensor) and not x.is_cpu)
    with torch.autocast(next(devices, "cpu")):
        update(*inputs)


def on_busy_device(update: Call, *inputs: Any) -> None:
    """Pass tensors that the current stream has yet to write, as it has after a model's forward pass."""
    unwritten = tree_map_only(Tensor, torch.zeros_like, inputs)
    torch.cuda.synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    for target, source in zip(tree_leaves(unwritten), tree_leaves(inputs), strict=True):
        if isinstance(target, Tensor):
            target.copy_(source)
    update(*unwritten)


def may_refuse(update: Call, *inputs: Any) -> None:
    """Pass inputs that a metric need not take, as long as it says so with an exception."""
    try:
        update(*inputs)
    except Exception as error:
        raise NotApplicable(f"it refuses these inputs: {error}") from error


def true_as_255(update: Call, *inputs: Any) -> object:
    """Pass each true bool as the byte 255, as NumPy holds the pixels of a 1-bit image from PIL."""

    def widen(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x.to(torch.uint8).mul(255).view(torch.bool) if x.dtype == torch.bool else x
        is_array_of_bools = getattr(x, "ndim", 0) > 0 and x.dtype.kind == "b"
        return (x.astype("uint8") * 255).view(bool) if is_array_of_bools else x

    return update(*tree_map(widen, inputs))


def may_refuse_bools(update: Call, *inputs: Any) -> None:
    """Pass such bools to a metric that need not take bools at all."""
    may_refuse(partial(true_as_255, update), *inputs)


def without_lists(update: Call, *inputs: Any) -> None:
    """Pass the only item of each list by itself, to a metric that need not take that form."""
    may_refuse(update, *(row for (row,) in inputs))


def refused(update: Call, *inputs: Any) -> None:
    """Make a call that should raise, and go on after the exception."""
    try:
        update(*inputs)
    except Exception:
        return
    raise NotApplicable("the call raised nothing")


def refused_none(update: Call, *inputs: Any) -> None:
    refused(update, *[None] * len(inputs))


def refused_shapes(update: Call, *inputs: Any) -> None:
    """Pass tensors whose shapes do not match. They have no rows, so counting them early does no harm."""
    sizes = count(5)
    refused(update, *tree_map_only(Tensor, lambda x: x.new_zeros(0, next(sizes), next(sizes)), inputs))
