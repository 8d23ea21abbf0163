"""Counts collectives where every way of calling one ends up: at torch's dispatcher."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from .dispatch import COLLECTIVE_NAMESPACES, OperatorMode, named_arguments

# By the start of an operator's name without its underscores, so `reduce_scatter` must precede `reduce`.
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    "reduce": "reduce",
    "broadcast": "broadcast",
    "gather": "gather",
    "scatter": "scatter",
    "barrier": "barrier",
    "monitoredbarrier": "barrier",
    "send": "send",
    "isend": "send",
    "recv": "recv",
    "irecv": "recv",
    "batchp2p": "send_and_recv",
}


class CollectiveLog(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.kinds: Counter[str] = Counter()
        self.bytes = 0
        """What this rank put in. What travels also depends on the backend's algorithm."""

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if func.namespace in COLLECTIVE_NAMESPACES and (kind := _kind(func)):
            self.kinds[kind] += 1
            if kind not in ("barrier", "recv"):
                self.bytes += _input_bytes(named_arguments(func, args, kwargs))
        return func(*args, **kwargs)


def _kind(func: OpOverload) -> str | None:
    name = func.overloadpacket.__name__.replace("_", "")
    return next((kind for start, kind in _KINDS.items() if name.startswith(start)), None)


def _input_bytes(arguments: Mapping[str, Any]) -> int:
    inputs = tree_leaves([value for name, value in arguments.items() if not name.startswith("out")])
    return sum(one.numel() * one.element_size() for one in inputs if isinstance(one, Tensor))
