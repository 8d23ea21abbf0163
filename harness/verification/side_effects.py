"""Checks for the side effects of a metric. Reproducers embed these, so they use torch and NumPy alone.

Each `fault()` returns a sentence that says what is wrong, or an empty one.
"""

import gc
import pickle
import random
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..inputs.tensors import identical
from ..judge.expectation import agree
from ..judge.values import value_of


def tensors_in(inputs: tuple[Any, ...]) -> list[tuple[int, Any]]:
    """List the tensors of a batch, each with the index of the argument that holds it."""
    return [(index, x) for index, one in enumerate(inputs) for x in tree_leaves(one) if isinstance(x, Tensor)]


class InputCheck:
    """Notices a change to the caller's tensors, during `update()` or at any time after it.

    It compares them on the host, since a device that compiles would do so for each shape.
    """

    def __init__(self) -> None:
        self.seen: list[tuple[int, Tensor, Tensor]] = []
        self.found = ""

    def around(self, update: Callable[..., object]) -> Callable[..., object]:
        def checked(*inputs: Any) -> object:
            before = [
                (index, x, x.detach().to("cpu", copy=True), x.requires_grad)
                for index, x in tensors_in(inputs)
            ]
            result = update(*inputs)
            for index, x, copy, needed_grad in before:
                if not identical(x.detach().cpu(), copy) or x.requires_grad != needed_grad:
                    self.found = self.found or f"update() changed the caller's tensor, argument {index + 1}"
                self.seen.append((index, x.detach(), copy))
            return result

        return checked

    def fault(self) -> str:
        changed = [index for index, x, copy in self.seen if not identical(x.cpu(), copy)]
        if changed and not self.found:
            return f"the metric later changed the caller's tensor, argument {changed[0] + 1} of an update()"
        return self.found


class GraphCheck:
    """Notices an autograd graph that outlives its `update()`, and so keeps activations in memory."""

    def __init__(self) -> None:
        self.tags: list[weakref.ref[Any]] = []

    def around(self, update: Callable[..., object]) -> Callable[..., object]:
        def checked(*inputs: Any) -> object:
            for _, x in tensors_in(inputs):
                if x.grad_fn is not None:
                    # The tag lives exactly as long as this node of the graph.
                    self.tags.append(weakref.ref(x.grad_fn.metadata.setdefault("tag", set())))
            return update(*inputs)

        return checked

    def fault(self) -> str:
        if any(tag() is not None for tag in self.tags):
            gc.collect()
        alive = any(tag() is not None for tag in self.tags)
        return (
            "the metric keeps an input's autograd graph alive. Detach what update() stores" if alive else ""
        )


class ResultCheck:
    """Notices a result of `compute()` that a later update or reset changes."""

    def __init__(self) -> None:
        self.seen: list[tuple[Any, Any]] = []

    def keep(self, result: Any) -> Any:
        self.seen.append((result, value_of(result)))
        return result

    def fault(self) -> str:
        unchanged = all(agree(copy, result, 0.0) for result, copy in self.seen if copy is not None)
        fault = "compute() returned the metric's state and not a copy, so its result changed afterwards"
        return "" if unchanged else fault


def global_settings() -> dict[str, Any]:
    """Read the settings of the process that change what the caller's own code computes."""
    return {
        "torch.is_grad_enabled()": torch.is_grad_enabled(),
        "torch.is_inference_mode_enabled()": torch.is_inference_mode_enabled(),
        "torch.get_default_dtype()": torch.get_default_dtype(),
        "torch.get_default_device()": torch.get_default_device(),
        "autocast": [torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")],
    }


def tuning_settings() -> dict[str, Any]:
    """Read the further settings that a program may well make once, where it builds its metric."""
    cudnn = torch.backends.cudnn
    return {
        "torch.get_num_threads()": torch.get_num_threads(),
        "torch.is_anomaly_enabled()": torch.is_anomaly_enabled(),
        "torch.are_deterministic_algorithms_enabled()": torch.are_deterministic_algorithms_enabled(),
        "the precision of float32 products": [
            getattr(backend, "fp32_precision", None) or torch.get_float32_matmul_precision()
            for backend in (torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None))
        ],
        "cudnn's flags": (cudnn.enabled, cudnn.benchmark, cudnn.deterministic),
        "np.geterr()": np.geterr(),
        "torch.initial_seed()": torch.initial_seed(),
        "torch.cuda.initial_seed()": torch.cuda.initial_seed() if torch.cuda.is_initialized() else None,
    }


def generator_states() -> dict[str, int]:
    return {
        "torch's": hash(torch.get_rng_state().numpy().tobytes()),
        "NumPy's": hash(pickle.dumps(np.random.get_state())),  # noqa: NPY002
        "Python's": hash(random.getstate()),
    }


class SettingsCheck:
    """Notices a call that leaves a global setting changed, or reseeds a generator. It may draw from one."""

    def __init__(self) -> None:
        torch.manual_seed(0x5EED_C0DE)  # No metric seeds with this number, so any that does changes it.
        self.starts: dict[tuple[str, int], int] = {}
        """For each generator and state in which a call has ended, the state in which that call began."""
        self.found = ""

    def around(self, call: Callable[..., object], name: str = "update()") -> Callable[..., Any]:
        def read() -> dict[str, Any]:
            return global_settings() | ({} if name == "the constructor" else tuning_settings())

        def checked(*inputs: Any) -> object:
            # Calls start from different states, so of two that end in the same state, one has set it.
            torch.rand(1, device="cpu"), np.random.random(), random.random()  # noqa: NPY002
            before, starts = read(), generator_states()
            result = call(*inputs)
            for key, value in read().items():
                if before[key] is not None and value != before[key]:
                    self.found = self.found or f"{name} changed {key} from {before[key]} to {value}"
            if name != "the constructor":
                self.check_generators(name, starts)
            return result

        return checked

    def check_generators(self, name: str, starts: dict[str, int]) -> None:
        for owner, state in generator_states().items():
            if state != starts[owner] != self.starts.setdefault((owner, state), starts[owner]):
                self.found = self.found or f"{name} reseeds {owner} global random generator"

    def fault(self) -> str:
        return self.found and f"{self.found}. That affects the caller's own code"


def unfinished_collective(device: torch.device, group: Any = None) -> str:
    """Run an all-reduce, which goes wrong if only some ranks have started an earlier collective."""
    probe = torch.tensor([float(dist.get_rank(group) + 1)], device=device) / 1024
    dist.all_reduce(probe, group=group)
    size = dist.get_world_size(group)
    right = size * (size + 1) / 2 / 1024
    return "" if probe.item() == right else f"the next all_reduce gave {probe.item():g} instead of {right:g}"
