"""The ways in which a batch may reach `update()`. Reproducers embed these, so they use torch alone."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Call = Callable[..., object]

BUFFERS: dict[Any, Tensor] = {}


def plain(update: Call, *inputs: Tensor) -> None:
    update(*inputs)


def strided(update: Call, *inputs: Tensor) -> None:
    """Every second element of a wider tensor."""
    update(*(torch.stack([x, torch.zeros_like(x)], dim=-1)[..., 0] for x in inputs))


def transposed(update: Call, *inputs: Tensor) -> None:
    """Dense, but with the rows as the innermost dimension."""
    update(*(x.transpose(0, -1).contiguous().transpose(0, -1) for x in inputs))


def unaligned(update: Call, *inputs: Tensor) -> None:
    """Contiguous, but starting one element into its storage."""
    update(*(torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape) for x in inputs))


def reused(update: Call, *inputs: Tensor) -> None:
    """In buffers that are overwritten afterwards, as a CUDA graph's outputs or a staging area are."""
    buffers = [BUFFERS.setdefault((i, x.shape, x.dtype), x.clone()).copy_(x) for i, x in enumerate(inputs)]
    update(*buffers)
    for buffer in buffers:
        buffer.zero_()


def with_grad(update: Call, *inputs: Tensor) -> None:
    """As in a training step: what a model gives is part of a graph, and the second input is data."""
    update(*(x if i == 1 else x.detach().requires_grad_().clone() for i, x in enumerate(inputs)))


def in_inference_mode(update: Call, *inputs: Tensor) -> None:
    with torch.inference_mode():
        update(*(x.clone() for x in inputs))


def under_autocast(update: Call, *inputs: Tensor) -> None:
    with torch.autocast(inputs[0].device.type):
        update(*inputs)
