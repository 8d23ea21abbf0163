"""The one place that imports torch's private API, so that a new version of torch breaks one file.

The exceptions are the functions that reproducers embed, which can import nothing of metricbench.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._ops import OpOverload as OpOverload
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_map_only as tree_map_only

native: Any = torch._C
"""torch's C++ module, for code that wraps its classes."""

DisableTorchFunction = torch._C.DisableTorchFunction
disabled_torch_function = torch._C._disabled_torch_function_impl
make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
parse_to = torch._C._nn._parse_to
dispatch_mode_depth = torch._C._len_torch_dispatch_stack

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@cache
def is_composite(func: OpOverload) -> bool:
    """Return whether the operator only calls other operators, as `item`, `to` and `reshape` do."""
    if func.namespace != "aten" or not torch._C._dispatch_has_kernel(func.name()):
        return False
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(func.name(), _COMPOSITE) and not has_kernel(func.name(), torch._C.DispatchKey.CPU)


def call_composite(func: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """Call the operators that a composite one is made of."""
    return func._op_dk(_COMPOSITE, *args, **kwargs)


@contextmanager
def before_operators(namespace: str, see: Callable[..., None]) -> Iterator[None]:
    """Call `see(operator, args, kwargs)` before each operator of a namespace. No other is intercepted."""
    key = torch._C.DispatchKey.BackendSelect  # Every call passes it, on any device and in any mode.

    def kernel(func: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        see(func, args, kwargs)
        return func.redispatch(keys.remove(key), *args, **kwargs)

    with torch.library._scoped_library(namespace, "IMPL") as library:
        for name in native._dispatch_get_all_op_names():
            if name.startswith(f"{namespace}::"):
                func = torch._library.utils.lookup_op(name)
                library.impl(func, partial(kernel, func), key.name, with_keyset=True)
        yield


def parameters_of(func: OpOverload) -> list[torch.Argument]:
    return func._schema.arguments


@contextmanager
def unprofiled() -> Iterator[None]:
    """Keep this thread's calls out of a running profile."""
    torch._C._autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch._C._autograd._enable_record_function(True)


def around_compilations(start: Callable[..., None], end: Callable[..., None]) -> None:
    """Have `torch.compile` call these before and after each compilation. This imports the compiler."""
    from torch._dynamo.callback import callback_handler

    callback_handler.register_start_callback(start)
    callback_handler.register_end_callback(end)


def flight_record(dump: str) -> bytes:
    """Return the pickled list of active collectives, from the flight recorder's function of this name."""
    function = getattr(torch._C._distributed_c10d, dump)
    return bytes(function(includeCollectives=True, includeStackTraces=True, onlyActive=True))


def group_named(name: str) -> "torch.distributed.ProcessGroup":
    group: torch.distributed.ProcessGroup = native._distributed_c10d._resolve_process_group(name)
    return group


def default_group() -> "torch.distributed.ProcessGroup":
    return torch.distributed.distributed_c10d._get_default_group()


def group_maker() -> Callable[..., Any]:
    """Return the function through which torch makes every subgroup."""
    return torch.distributed.distributed_c10d._new_group_with_tag


def device_types_property() -> Any:
    """Return the property by which a process group lists its devices. Object collectives choose from it."""
    return torch.distributed.ProcessGroup._device_types
