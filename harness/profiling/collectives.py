"""Counts collectives in torch's dispatcher, which sees them however they are called."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from ..backends import Backend
from ..modes.dispatch import COLLECTIVE_NAMESPACES, OperatorMode, named_arguments
from ..torch_internals import OpOverload, before_operators, tree_leaves

# Keys are prefixes of an operator's name without underscores, so `reducescatter` must precede `reduce`.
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
        """The size of this rank's inputs. The bytes sent also depend on the backend's algorithm."""

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.see(func, args, kwargs)
        return func(*args, **kwargs)

    def see(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if func.namespace in COLLECTIVE_NAMESPACES and (kind := _kind(func)):
            sends = kind not in ("barrier", "recv")
            self.count(kind, _input_bytes(named_arguments(func, args, kwargs)) if sends else 0)

    def count(self, kind: str, input_bytes: int) -> None:
        self.kinds[kind] += 1
        self.bytes += input_bytes


@contextmanager
def log_collectives(backend: Backend) -> Iterator[CollectiveLog]:
    """Count the collectives of a block. Under a mode, a lazy device would lose writes to views."""
    log = CollectiveLog()
    with before_operators("c10d", log.see) if backend.is_lazy else log, backend.watch_collectives(log.count):
        yield log


def _kind(func: OpOverload) -> str | None:
    name = func.overloadpacket.__name__.replace("_", "")
    return next((kind for start, kind in _KINDS.items() if name.startswith(start)), None)


def _input_bytes(arguments: Mapping[str, Any]) -> int:
    inputs = tree_leaves([value for name, value in arguments.items() if not name.startswith("out")])
    return sum(one.numel() * one.element_size() for one in inputs if isinstance(one, Tensor))
