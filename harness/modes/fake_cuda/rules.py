"""CUDA's rules for each operator: which mixes of devices it refuses, and when it makes the host wait."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from .tensor import DeviceTensor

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


def check_devices(func: OpOverload, arguments: Arguments) -> None:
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
        on_host -= scalars.difference(written_arguments(func))
    if on_host:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu! "
            f"({func} got {', '.join(sorted(on_host))} on the CPU)"
        )


def waits(func: OpOverload, arguments: Arguments, result_on_device: bool) -> bool:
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


def written_arguments(func: OpOverload) -> list[str]:
    """Return the names of the arguments that the operator writes to."""
    return [one.name for one in func._schema.arguments if one.alias_info and one.alias_info.is_write]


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
