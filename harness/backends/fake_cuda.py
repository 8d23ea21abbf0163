"""A fake CUDA device, which computes on the CPU and logs where a real GPU would make the host wait.

    with fake_cuda() as gpu:
        scores = torch.rand(8, 3, device=DEVICE)
        gpu.syncs.clear()
        scores.max().item()
    gpu.syncs   # [CallSite(where="example.py:4", source="scores.max().item()", operation="item")]

Code inside the block sees `cuda:0`, and mixing it with the CPU raises as CUDA would. It is a model, and the
tests marked `gpu` compare it with a real device. `FakeCudaCalls` intercepts torch's Python functions, and
`FakeCudaOperators` runs the operators below them. The functions at the end say what CUDA would do.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from ..modes.dispatch import COLLECTIVE_NAMESPACES, OperatorMode, named_arguments
from ..modes.syncs import SyncLog
from ..torch_internals import (
    OpOverload,
    disabled_torch_function,
    dispatch_mode_depth,
    is_composite,
    make_wrapper_subclass,
    parameters_of,
    parse_to,
    tree_leaves,
    tree_map_only,
)

DEVICE = torch.device("cuda", 0)
BACKING = torch.device("lazy", 0)
"""The device that torch's C++ code sees in place of `cuda:0`. Every build has it, and it needs no driver."""

_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_RAW_MEMORY = {"data_ptr", "const_data_ptr", "untyped_storage", "storage", "__dlpack__"}

Arguments = Mapping[str, Any]

_COPIES = {"_to_copy", "copy"}
_INDEXING = {"index", "_unsafe_index", "index_put", "_index_put_impl", "_unsafe_index_put"}
_READ_A_VALUE = {"masked_fill", "index_fill"}
"""These accept a tensor as their `value`, and read it on the host."""
_TAKE_HOST_SCALARS = {"fill", "where", "floor_divide", "rsub", *_READ_A_VALUE}
"""These, like all pointwise operators, accept 0-dimensional CPU tensors beside device tensors."""
_RETURN_A_NUMBER = {"_local_scalar_dense", "equal", "allclose"}
_UNIQUE = {"_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"}
_SIZED_BY_VALUES = {"nonzero", "masked_select", "bincount", "_to_sparse", "_coalesce", *_UNIQUE}
_DECOMPOSITIONS = {"_linalg_eigh", "_linalg_svd", "linalg_eig", "_linalg_eigvals", "linalg_lstsq"}
_ALWAYS_WAIT = {*_RETURN_A_NUMBER, *_SIZED_BY_VALUES, *_DECOMPOSITIONS, "_linalg_check_errors"}
"""The host waits for these to learn their result, the size of their result, or whether they succeeded."""


@contextmanager
def fake_cuda() -> Iterator[SyncLog]:
    calls = FakeCudaCalls()
    wait = calls.wrap_wait(lambda *_, **__: None)
    with (
        patch.object(torch.cuda, "synchronize", wait),
        patch.object(torch.accelerator, "synchronize", wait),
        FakeCudaOperators(calls.log_wait),
        calls,
    ):
        yield calls


class CannotPredict(RuntimeError):
    """The code does something that the fake CUDA device cannot follow, such as calling a custom operator."""


class DeviceTensor(Tensor):
    """A tensor on the fake device. It has no memory of its own: its values are in the CPU tensor `held`."""

    held: Tensor

    __torch_function__ = disabled_torch_function  # type: ignore[assignment]

    def __new__(cls, held: Tensor) -> "DeviceTensor":
        strided = held.layout == torch.strided
        tensor: DeviceTensor = make_wrapper_subclass(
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
        raise CannotPredict(
            f"{func} used a tensor of the fake CUDA device in another thread, or after "
            "the simulation had ended"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _upload, (self.detach().cpu(),)

    def __repr__(self) -> str:  # type: ignore[override]
        inside = dispatch_mode_depth() > 0
        return f"{(self.cpu() if inside else self.held)!r} on the fake CUDA device"


def _upload(tensor: Tensor) -> Tensor:
    return tensor.to(BACKING)


class FakeCudaCalls(SyncLog):
    """Turns `cuda` into `BACKING` in arguments and back in results, so that code takes its GPU path."""

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if func in (torch.device, parse_to):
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
            raise CannotPredict(
                f"it calls {name}(), which hands a tensor's memory to code that cannot be followed"
            )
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
            raise CannotPredict(f"{func} is a custom operator, whose behaviour on a GPU is unknown")

        arguments = named_arguments(func, args, kwargs)
        outputs = [arguments[name] for name in _written_arguments(func) if name in arguments]
        on_device = target is None or target.type == BACKING.type
        if outputs and func.namespace == "aten":
            on_device = any(isinstance(output, DeviceTensor) for output in tree_leaves(outputs))
        _check_devices(func, arguments)
        if _waits(func, arguments, on_device):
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


def _check_devices(func: OpOverload, arguments: Arguments) -> None:
    """Raise CUDA's error if the arguments mix host and device tensors in a way that CUDA refuses."""
    name = _name(func)
    on_host = {key for key, value in arguments.items() if any(map(_on_host, tree_leaves(value)))}
    if not on_host or name in _COPIES or not any(map(_on_device, tree_leaves(list(arguments.values())))):
        return
    scalars = {key for key, value in arguments.items() if isinstance(value, Tensor) and value.ndim == 0}
    if name in _INDEXING and "self" not in on_host:
        on_host -= {"indices", *scalars}
    elif name in _READ_A_VALUE and on_host >= arguments.keys() - {"value", "dim"}:
        on_host.clear()
    elif name in _TAKE_HOST_SCALARS or torch.Tag.pointwise in func.tags:
        on_host -= scalars.difference(_written_arguments(func))
    if on_host:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu! "
            f"({func} got {', '.join(sorted(on_host))} on the CPU)"
        )


def _waits(func: OpOverload, arguments: Arguments, result_on_device: bool) -> bool:
    """Return whether the host waits for this operator, which has an argument or its result on the device."""
    name, first = _name(func), next(iter(arguments.values()), None)
    if isinstance(first, Tensor) and first.numel() == 0:
        return False
    if name in _COPIES:
        source = arguments.get("src", first)
        return _on_device(source) != result_on_device and not arguments.get("non_blocking")
    if name in _INDEXING:
        return _indexing_waits(arguments)
    if name in _READ_A_VALUE:
        return _on_device(arguments["value"])
    if name == "repeat_interleave":
        return arguments.get("output_size") is None
    if name == "histc":
        return bool(arguments.get("min", 0) == arguments.get("max", 0))
    return name in _ALWAYS_WAIT


def _written_arguments(func: OpOverload) -> list[str]:
    """Return the names of the arguments that the operator writes to."""
    return [one.name for one in parameters_of(func) if one.alias_info and one.alias_info.is_write]


def _indexing_waits(arguments: Arguments) -> bool:
    indices = [index for index in arguments["indices"] if index is not None]
    masks = [index for index in indices if index.dtype in (torch.bool, torch.uint8)]
    host_value = _on_host(arguments.get("values"))
    if host_value and len(indices) == len(masks) == 1 and not arguments.get("accumulate"):
        return _on_host(masks[0])  # torch turns this one case into masked_fill_.
    return host_value or bool(masks) or any(map(_on_host, indices))


def _name(func: OpOverload) -> str:
    """Return the operator's name without the in-place suffix, since both forms follow the same rules."""
    return str(func.overloadpacket.__name__).removesuffix("_")


def _on_device(value: object) -> bool:
    return isinstance(value, DeviceTensor)


def _on_host(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, DeviceTensor)
