"""Makes a rank's gloo groups report NCCL as their backend, and refuse what NCCL refuses.

gloo takes tensors on the host, so a job on a CPU or on one card hides a fault that every job on several cards
meets. The rules are those of torch's ProcessGroupNCCL.cpp. Without a GPU, the fake CUDA device stands in.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d as c10d

from ..modes.dispatch import OperatorMode, named_arguments
from ..torch_internals import (
    OpOverload,
    default_group,
    device_types_property,
    group_maker,
    suggest_memory_format,
    tree_leaves,
)
from .fake_cuda import DEVICE, fake_cuda

_UNTIL_EXIT = ExitStack()
_REFUSED_TYPES = (torch.int16, torch.uint16, torch.uint32, torch.uint64)
_BITWISE = {int(getattr(dist.ReduceOp, name)): name for name in ("BAND", "BOR", "BXOR")}
_REDUCING_METHODS = [name for name in dir(dist.ProcessGroup) if "reduce" in name and "__" not in name]
_ONE_CARD: dict[str, Any] = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: DEVICE.index,
    "set_device": lambda device: None,
}


class RefusedByNccl(RuntimeError):
    """A collective got something that NCCL does not take."""


def follow_nccl_rules(device: str) -> None:
    """Until the process ends, apply the rules to the default group and to new ones that do not name gloo."""
    if device == "cpu":
        _UNTIL_EXIT.enter_context(fake_cuda())
        _UNTIL_EXIT.enter_context(patch.multiple(torch.cuda, **_ONE_CARD))
    rules = _UNTIL_EXIT.enter_context(_Rules())
    for method in _REDUCING_METHODS:
        _refuse_bitwise_reductions(rules, method)
    if c10d.get_backend() != "nccl":
        _report_nccl_as_backend(rules)


def input_device(device: torch.device) -> torch.device:
    """Return the device for the inputs of a rank that follows the rules."""
    return DEVICE if device.type == "cpu" else device


class _Rules(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.groups = {default_group().group_name}
        """The names of the groups that NCCL would serve."""

    def cover(self, group: Any) -> bool:
        return getattr(group or default_group(), "group_name", None) in self.groups

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = func.overloadpacket.__name__.strip("_")
        if func.namespace in ("c10d", "_c10d_functional") and "barrier" not in name:
            arguments = named_arguments(func, args, kwargs)
            boxed = arguments.get("process_group")
            group = arguments.get("group_name") if boxed is None else dist.ProcessGroup.unbox(boxed)
            if getattr(group, "group_name", group) in self.groups and (refused := _refused(name, arguments)):
                raise RefusedByNccl(f"NCCL refuses {refused} in {name}")
        return func(*args, **kwargs)


def _refused(collective: str, arguments: Mapping[str, Any]) -> str | None:
    if (reduction := _reduction_name(arguments.get("reduce_op"))) in _BITWISE.values():
        return f"ReduceOp.{reduction}"
    for tensor in (one for one in tree_leaves(list(arguments.values())) if isinstance(one, Tensor)):
        if tensor.device.type == "cpu":
            return "a tensor on the host"
        if getattr(tensor, "held", tensor).is_sparse:
            return "a sparse tensor"
        if tensor.dtype in _REFUSED_TYPES:
            return f"a tensor of {tensor.dtype}"
    # The functional collectives make their input contiguous, and lists of outputs are filled by copying.
    checked = [arguments.get(key) for key in ("tensors", "input_tensor", "output_tensor")]
    checked += [arguments["input_tensors"]] if collective == "allgather" else []
    for tensor in () if collective in ("send", "recv") else tree_leaves(checked):
        if tensor is not None and not tensor.is_contiguous(memory_format=suggest_memory_format(tensor)):
            return "a tensor that is not contiguous"
    return None


def _reduction_name(reduction: Any) -> str | None:
    """Name an operator's `reduce_op`, if it is a functional collective's string or a bitwise `ReduceOp`."""
    if isinstance(reduction, str):
        return reduction.upper()
    return _BITWISE.get(reduction.op()) if hasattr(reduction, "op") else None  # torch 2.6 has no `op`.


def _refuse_bitwise_reductions(rules: _Rules, method: str) -> None:
    """Look at a group's method, since older versions of torch hide the reduction from a dispatch mode."""
    plain = getattr(dist.ProcessGroup, method)

    def checked(group: dist.ProcessGroup, *args: Any, **kwargs: Any) -> Any:
        given = [getattr(argument, "reduceOp", argument) for argument in (*args, *kwargs.values())]
        reductions = [one for one in given if isinstance(one, dist.ReduceOp | dist.ReduceOp.RedOpType)]
        for name in _BITWISE.values() if rules.cover(group) else ():
            if getattr(dist.ReduceOp, name) in reductions:
                raise RefusedByNccl(f"NCCL refuses ReduceOp.{name} in {method.strip('_')}")
        return plain(group, *args, **kwargs)

    _UNTIL_EXIT.enter_context(patch.object(dist.ProcessGroup, method, checked))


def _report_nccl_as_backend(rules: _Rules) -> None:
    """Answer as NCCL would, to code that chooses a device by the backend. Object collectives do that too."""
    new_group: Callable[..., Any] = group_maker()
    device_types = device_types_property()
    plain_barrier = dist.ProcessGroup.barrier

    def new_gloo_group(
        ranks: Any = None, timeout: Any = None, backend: Any = None, *more: Any, **named: Any
    ) -> Any:
        nccl = "gloo" not in str(backend).lower()
        group = new_group(ranks, timeout, "gloo", *more, **named | {"device_id": None})
        if nccl and isinstance(group, dist.ProcessGroup):
            rules.groups.add(group.group_name)
        return group

    def barrier(group: dist.ProcessGroup, *args: Any, **kwargs: Any) -> Any:
        """Wait on the host. torch 2.6 would make a tensor on the device that the backend is said to have."""
        for options in (*args, *kwargs.values()):
            if isinstance(options, c10d.BarrierOptions):
                options.device = torch.device("cpu")
        return plain_barrier(group, *args, **kwargs)

    def answering(name: str, answer: Any) -> Callable[..., Any]:
        plain = getattr(c10d, name)
        return lambda group=None: answer if rules.cover(group) else plain(group)

    answers = {"get_backend": dist.Backend.NCCL, "get_backend_config": "cuda:nccl"}
    functions: dict[str, Any] = {name: answering(name, answer) for name, answer in answers.items()}
    types = property(lambda group: [torch.device("cuda")] if rules.cover(group) else device_types.fget(group))
    _UNTIL_EXIT.enter_context(patch.multiple(c10d, _new_group_with_tag=new_gloo_group, **functions))
    _UNTIL_EXIT.enter_context(patch.multiple(dist, **functions))
    if not dist.is_nccl_available():  # torch asks for the version when it logs a collective's exception.
        _UNTIL_EXIT.enter_context(patch("torch.cuda.nccl.version", lambda: (2, 0, 0)))
    _UNTIL_EXIT.enter_context(patch.multiple(dist.ProcessGroup, _device_types=types, barrier=barrier))
