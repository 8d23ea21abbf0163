"""The tensor class of the fake CUDA device."""

from typing import Any

import torch
from torch import Tensor

BACKING = torch.device("lazy", 0)
"""The device that torch's C++ code sees in place of `cuda:0`. Every build has it, and it needs no driver."""


class CannotPredict(RuntimeError):
    """The code does something that the fake CUDA device cannot follow, such as calling a custom operator."""


class DeviceTensor(Tensor):
    """A tensor on the fake device. It has no memory of its own: its values are in the CPU tensor `held`."""

    held: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, held: Tensor) -> "DeviceTensor":
        strided = held.layout == torch.strided
        tensor: DeviceTensor = Tensor._make_wrapper_subclass(
            cls,
            held.shape,
            strides=held.stride() if strided else None,
            storage_offset=held.storage_offset() if strided else None,
            dtype=held.dtype,
            device=BACKING,
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.aten._has_compatible_shallow_copy_type.default:
            return all(isinstance(tensor, cls) for tensor in args)
        raise CannotPredict(f"{func} got a tensor of the fake CUDA device outside its block or thread")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _upload, (self.detach().cpu(),)

    def __repr__(self) -> str:  # type: ignore[override]
        inside = torch._C._len_torch_dispatch_stack() > 0
        return f"{(self.cpu() if inside else self.held)!r} on the fake CUDA device"


def _upload(tensor: Tensor) -> Tensor:
    return tensor.to(BACKING)
