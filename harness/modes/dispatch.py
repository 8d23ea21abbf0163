"""The base class and helpers for modes that intercept torch's operators."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..torch_internals import (
    DisableTorchFunction,
    OpOverload,
    TorchDispatchMode,
    call_composite,
    parameters_of,
)

COLLECTIVE_NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd")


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
        with DisableTorchFunction():
            return self.run(func, args, kwargs or {})

    def decompose(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a composite operator's parts under this mode.

        Autograd normally splits such an operator before a mode sees it, but not under `inference_mode`.
        """
        with self:
            return call_composite(func, *args, **kwargs)


def named_arguments(func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Key a call's arguments by their names in the operator's schema. Defaults are not filled in."""
    return dict(zip((one.name for one in parameters_of(func)), args, strict=False), **kwargs)
