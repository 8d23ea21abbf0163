"""The contract of an implementation: the context that it is given, and the methods that it provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup


@dataclass(frozen=True, kw_only=True)
class Context:
    """Where an implementation or a workload runs, and with which parameters."""

    device: torch.device
    """Where the inputs are."""
    rank: int = 0
    """This process's rank within `group`."""
    world_size: int = 1
    """The size of `group`; 1 also in a process that has joined no job."""
    group: ProcessGroup | None = None
    """The ranks to merge over; None means the default group."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The metric's parameters, such as `num_classes`; for a workload, the case's settings."""
    sync: str | None = None
    """One of the implementation's `syncs`, or None if it declares none."""
    backend: str = "torch"
    """What the ranks merge through, as `--backend` names it."""

    def __getstate__(self) -> dict[str, Any]:
        # A default may be a float of a private class, which tells it from a value that the user gave.
        params = {name: float(one) if isinstance(one, float) else one for name, one in self.params.items()}
        return vars(self) | {"params": params}


Context.__module__ = "metricbench"  # Pickles then name it by its public name.


class Metric(Protocol):
    """`compute()` is called on every rank, and gives every rank the value over the rows of all ranks."""

    @property
    def update(self) -> Callable[..., object]: ...

    def reset(self) -> object: ...

    def compute(self) -> Any: ...
