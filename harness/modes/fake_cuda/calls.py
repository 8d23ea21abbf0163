"""Intercepts torch's Python functions for the fake CUDA device, including those that reach no operator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..syncs import SyncLog
from .tensor import BACKING, CannotPredict, DeviceTensor

DEVICE = torch.device("cuda", 0)

_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_RAW_MEMORY = {"data_ptr", "const_data_ptr", "untyped_storage", "storage", "__dlpack__"}


class FakeCudaCalls(SyncLog):
    """Turns `cuda` into `BACKING` in arguments and back in results, so that code takes its GPU path."""

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **kwargs)
        kwargs = {key: _to_backing(value) if key == "device" else value for key, value in kwargs.items()}
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if func in _FROM_DATA:
            return self._from_data(func, *args, **kwargs)
        if func is torch.sparse_coo_tensor and isinstance(args[0], DeviceTensor):
            return self._sparse(*args, **kwargs)
        if func is Tensor.to:
            return func(args[0], *map(_to_backing, args[1:2]), *args[2:], **kwargs)
        if func is Tensor.cuda:
            return args[0].to(BACKING, non_blocking=kwargs.get("non_blocking", False))
        if func is Tensor.pin_memory:
            return args[0].clone()
        if args and isinstance(args[0], DeviceTensor):
            return self._method(func, args, kwargs)
        return func(*args, **kwargs)

    def _method(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tensor, name = args[0], getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return _attribute(func, *args)
        if name in _RAW_MEMORY:
            raise CannotPredict(f"it hands device memory to other code, by {name}()")
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        if name in ("tolist", "numpy", "__format__"):
            return func(tensor.detach().cpu(), *args[1:], **kwargs)
        if name == "new_tensor":
            defaults = {"dtype": tensor.dtype, "device": BACKING}
            return self._from_data(torch.tensor, *args[1:], **{**defaults, **kwargs})
        if name == "to_dense" and tensor.held.is_sparse:
            return DeviceTensor(tensor.held.to_dense())
        if name in ("__getitem__", "__setitem__"):
            # On CUDA, torch first turns an assigned number into a tensor on the host.
            values = [torch.tensor(one, dtype=tensor.dtype) if np.isscalar(one) else one for one in args[2:]]
            return func(tensor, _index(args[1]), *values)
        return func(*args, **kwargs)

    def _from_data(self, func: Callable[..., Tensor], data: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Build a tensor on the host and copy it over. torch's own copy would be invisible to a mode."""
        if isinstance(data, Tensor):
            target = kwargs.pop("device", None) or data.device
            made = data.to(target, kwargs.get("dtype", next(iter(args), None)))
            return made.detach().clone() if func is torch.tensor or kwargs.get("copy") else made
        if any(isinstance(leaf, DeviceTensor) for leaf in tree_leaves(data)):
            data = _to_host(data)
        if kwargs.get("device") != BACKING:
            return func(data, *args, **kwargs)
        requires_grad = kwargs.pop("requires_grad", False)
        return func(data, *args, **kwargs | {"device": "cpu"}).to(BACKING).requires_grad_(requires_grad)

    def _sparse(self, indices: DeviceTensor, values: DeviceTensor, size: Any = None, **kwargs: Any) -> Tensor:
        if size is None:
            self.log_wait("sparse_coo_tensor")
        kwargs.pop("device", None)
        return DeviceTensor(torch.sparse_coo_tensor(indices.held, values.held, size, **kwargs))


def _attribute(access: Any, tensor: DeviceTensor, *value: Any) -> Any:
    name = getattr(access.__self__, "__name__", "")
    if name in ("device", "is_cuda"):
        return DEVICE if name == "device" else True
    result = access(tensor, *value)
    if name == "data" and value:
        tensor.held = value[0].held
    return result


def _to_backing(device: Any) -> Any:
    if isinstance(device, torch.device):
        return BACKING if device.type == "cuda" else device
    names_a_gpu = type(device) is int or (isinstance(device, str) and device.startswith("cuda"))
    return BACKING if names_a_gpu else device


def _to_host(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_to_host(item) for item in data]
    return data.detach().cpu() if isinstance(data, Tensor) else data


def _index(index: Any, outermost: bool = True) -> Any:
    """Turn the lists and arrays in an index into host tensors, which the operator copies to the device."""
    if isinstance(index, tuple) and outermost:
        return tuple(_index(part, outermost=False) for part in index)
    if isinstance(index, list | tuple | range | np.ndarray):
        return torch.as_tensor(_to_host(index), dtype=None if len(index) else torch.int64)
    return index
