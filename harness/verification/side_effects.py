"""Checks on what a metric does besides computing. Reproducers embed these, so they use torch alone.

Each `fault()` is a sentence, or empty.
"""

import gc
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def same(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


class InputCheck:
    """The caller's tensors must stay as they were, during `update()` and ever after."""

    def __init__(self) -> None:
        self.seen: list[tuple[int, Tensor, Tensor]] = []
        self.found = ""

    def around(self, update: Callable[..., object]) -> Callable[..., None]:
        def watched(*inputs: Tensor) -> None:
            before = [(x.detach().clone(), x.requires_grad) for x in inputs]
            update(*inputs)
            for index, (x, (copy, needed_grad)) in enumerate(zip(inputs, before, strict=True)):
                if not same(x.detach(), copy) or x.requires_grad != needed_grad:
                    self.found = self.found or f"update() changed the caller's tensor, argument {index + 1}"
                self.seen.append((index, x.detach(), copy))

        return watched

    def fault(self) -> str:
        changed = [index for index, x, copy in self.seen if not same(x, copy)]
        if changed and not self.found:
            return f"the caller's tensor, argument {changed[0] + 1} of an earlier update(), was changed later"
        return self.found


class GraphCheck:
    """A graph that outlives its `update()` keeps the model's activations in memory."""

    def __init__(self) -> None:
        self.tags: list[weakref.ref[Any]] = []

    def around(self, update: Callable[..., object]) -> Callable[..., None]:
        def watched(*inputs: Any) -> None:
            for x in inputs:
                if x.grad_fn is not None:
                    # The tag lives exactly as long as this node of the graph.
                    self.tags.append(weakref.ref(x.grad_fn.metadata.setdefault("tag", set())))
            update(*inputs)

        return watched

    def fault(self) -> str:
        if any(tag() is not None for tag in self.tags):
            gc.collect()
        alive = any(tag() is not None for tag in self.tags)
        return "the autograd graph of an input is kept alive after update(); detach it" if alive else ""


class ResultCheck:
    """A result belongs to the caller: later updates and resets must leave it alone."""

    def __init__(self) -> None:
        self.seen: list[tuple[Any, Tensor]] = []

    def keep(self, result: Any) -> Any:
        self.seen.append((result, self.flat(result).clone()))
        return result

    def flat(self, result: Any) -> Tensor:
        if isinstance(result, Mapping):
            return torch.cat([torch.zeros(0), *map(self.flat, result.values())])
        return torch.as_tensor(result, dtype=torch.float64, device="cpu").detach().flatten()

    def fault(self) -> str:
        changed = any(not same(self.flat(result), copy) for result, copy in self.seen)
        return "an earlier result of compute() changed later: it is the state, not a copy" if changed else ""


def unfinished_collective(device: torch.device, group: Any = None) -> str:
    """A collective that only some ranks have started is matched with this one in their stead."""
    probe = torch.tensor([float(dist.get_rank(group) + 1)], device=device) / 1024
    dist.all_reduce(probe, group=group)
    size = dist.get_world_size(group)
    right = size * (size + 1) / 2 / 1024
    return "" if probe.item() == right else f"the next all_reduce gave {probe.item():g} for {right:g}"
