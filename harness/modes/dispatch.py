"""The base class and helpers for modes that intercept torch's operators."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

COLLECTIVE_NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd")

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class OperatorMode(TorchDispatchMode):
    """Passes every operator that is called inside its `with` block to `run`, which a subclass defines."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first operator in every fresh rank imports torch._dynamo, which takes seconds.
        return False

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return self.run(func, args, kwargs or {})

    def decompose(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a composite operator's parts under this mode.

        Autograd normally splits such an operator before a mode sees it, but not under `inference_mode`.
        """
        with self:
            return func._op_dk(_COMPOSITE, *args, **kwargs)


@cache
def is_composite(func: OpOverload) -> bool:
    """Return whether the operator only calls other operators, as `item`, `to` and `reshape` do."""
    if func.namespace != "aten" or not torch._C._dispatch_has_kernel(func.name()):
        return False
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(func.name(), _COMPOSITE) and not has_kernel(func.name(), torch._C.DispatchKey.CPU)


def named_arguments(func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Key a call's arguments by their names in the operator's schema. Defaults are not filled in."""
    return dict(zip((one.name for one in func._schema.arguments), args, strict=False), **kwargs)
