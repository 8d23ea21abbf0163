"""Runs each operator of the fake CUDA device on the CPU tensors that its arguments hold."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from ..dispatch import COLLECTIVE_NAMESPACES, OperatorMode, is_composite, named_arguments
from . import rules
from .tensor import BACKING, CannotPredict, DeviceTensor


class FakeCudaOperators(OperatorMode):
    def __init__(self, log_wait: Callable[[str], None]) -> None:
        super().__init__()
        self._log_wait = log_wait

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if is_composite(func):
            return self.decompose(func, args, kwargs)
        given = {id(one.held): one for one in tree_leaves((args, kwargs)) if isinstance(one, DeviceTensor)}
        target = kwargs.get("device")
        if not given and (target is None or target.type != BACKING.type):
            return func(*args, **kwargs)
        if func.namespace not in ("aten", *COLLECTIVE_NAMESPACES):
            raise CannotPredict(f"{func} is a custom operator")

        arguments = named_arguments(func, args, kwargs)
        outputs = [arguments[name] for name in rules.written_arguments(func) if name in arguments]
        on_device = target is None or target.type == BACKING.type
        if outputs and func.namespace == "aten":
            on_device = any(isinstance(output, DeviceTensor) for output in tree_leaves(outputs))
        rules.check_devices(func, arguments)
        if rules.waits(func, arguments, on_device):
            self._log_wait(func.overloadpacket.__name__)

        held_args, held_kwargs = tree_map_only(DeviceTensor, lambda one: one.held, (args, dict(kwargs)))
        if target is not None:
            held_kwargs["device"] = torch.device("cpu")
        result = func(*held_args, **held_kwargs)
        if not on_device:
            return result
        # A view is an inference tensor exactly if its base is one.
        inference = args[0].is_inference() if func.is_view else torch.is_inference_mode_enabled()
        with torch.inference_mode(inference):
            return tree_map_only(Tensor, lambda held: _wrap(held, given), result)


def _wrap(held: Tensor, given: Mapping[int, DeviceTensor]) -> DeviceTensor:
    """Wrap a result as a device tensor. An in-place operator returns its argument, perhaps reshaped."""
    tensor = given.get(id(held))
    if tensor is None:
        return DeviceTensor(held)
    if held.layout == torch.strided and (tensor.shape, tensor.stride()) != (held.shape, held.stride()):
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = DeviceTensor(held)
    return tensor
