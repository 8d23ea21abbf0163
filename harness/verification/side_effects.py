"""Checks for the side effects of a metric. Reproducers embed these, so they use torch alone.

Each `fault()` returns a sentence that says what is wrong, or an empty one.
"""

import gc
import weakref
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves


def same(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def tensors_in(inputs: tuple[Any, ...]) -> list[tuple[int, Any]]:
    """List the tensors of a batch, each with the index of the argument that holds it."""
    return [(index, x) for index, one in enumerate(inputs) for x in tree_leaves(one) if isinstance(x, Tensor)]


class InputCheck:
    """Notices a change to the caller's tensors, during `update()` or at any time after it."""

    def __init__(self) -> None:
        self.seen: list[tuple[int, Tensor, Tensor]] = []
        self.found = ""

    def around(self, update: Callable[..., object]) -> Callable[..., None]:
        def checked(*inputs: Any) -> None:
            before = [(index, x, x.detach().clone(), x.requires_grad) for index, x in tensors_in(inputs)]
            update(*inputs)
            for index, x, copy, needed_grad in before:
                if not same(x.detach(), copy) or x.requires_grad != needed_grad:
                    self.found = self.found or f"update() changed the caller's tensor, argument {index + 1}"
                self.seen.append((index, x.detach(), copy))

        return checked

    def fault(self) -> str:
        changed = [index for index, x, copy in self.seen if not same(x, copy)]
        if changed and not self.found:
            return f"the caller's tensor, argument {changed[0] + 1} of an earlier update(), was changed later"
        return self.found


class GraphCheck:
    """Notices an autograd graph that outlives its `update()`, and so keeps activations in memory."""

    def __init__(self) -> None:
        self.tags: list[weakref.ref[Any]] = []

    def around(self, update: Callable[..., object]) -> Callable[..., None]:
        def checked(*inputs: Any) -> None:
            for _, x in tensors_in(inputs):
                if x.grad_fn is not None:
                    # The tag lives exactly as long as this node of the graph.
                    self.tags.append(weakref.ref(x.grad_fn.metadata.setdefault("tag", set())))
            update(*inputs)

        return checked

    def fault(self) -> str:
        if any(tag() is not None for tag in self.tags):
            gc.collect()
        alive = any(tag() is not None for tag in self.tags)
        return "the autograd graph of an input is kept alive after update(); detach it" if alive else ""


class ResultCheck:
    """Notices a result of `compute()` that a later update or reset changes."""

    def __init__(self) -> None:
        self.seen: list[tuple[Any, Tensor]] = []

    def keep(self, result: Any) -> Any:
        self.seen.append((result, self.flat(result).clone()))
        return result

    def flat(self, result: Any) -> Tensor:
        result = vars(result) if is_dataclass(result) and hasattr(result, "__dict__") else result
        if isinstance(result, Mapping | list | tuple):
            parts = result.values() if isinstance(result, Mapping) else result
            return torch.cat([torch.zeros(0), *map(self.flat, parts)])
        try:
            return torch.as_tensor(result, device="cpu").detach().flatten().double()
        except (TypeError, ValueError, RuntimeError):  # Text, and other things that are not numbers.
            return torch.zeros(0)

    def fault(self) -> str:
        changed = any(not same(self.flat(result), copy) for result, copy in self.seen)
        return "an earlier result of compute() changed later: it is the state, not a copy" if changed else ""


def unfinished_collective(device: torch.device, group: Any = None) -> str:
    """Run an all-reduce, which goes wrong if only some ranks have started an earlier collective."""
    probe = torch.tensor([float(dist.get_rank(group) + 1)], device=device) / 1024
    dist.all_reduce(probe, group=group)
    size = dist.get_world_size(group)
    right = size * (size + 1) / 2 / 1024
    return "" if probe.item() == right else f"the next all_reduce gave {probe.item():g} for {right:g}"
