"""Keeps what the recorder knows of each metric, without adding to the metric or keeping it alive."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...libraries import LIBRARIES
from ..events import Blob, Origin, Stack
from ..snapshots import Reference
from .functions import FunctionMetric
from .origins import Origins, script_stack


@dataclass(eq=False)
class MetricEntry:
    origin: Origin
    source: "MetricEntry | None" = None
    """The updated metric that holds its state: itself, or a collection or wrapper. None before any update."""
    part: int = 0
    view: tuple[Blob, tuple[Reference, ...]] | None = None
    """What `Computed` says of it, once that is known."""
    settings: dict[str, object] | None = None
    """Its public numbers and texts, such as a threshold, at its first update."""
    is_empty: bool = True
    """Whether it has had no update since it was built or reset."""
    first_used: Stack = ()
    updates: int = 0
    update_seconds: float = 0.0
    computes: int = 0
    compute_seconds: float = 0.0

    @property
    def owner(self) -> "MetricEntry":
        """The metric that its calls are counted for."""
        return self.source or self


class MetricTable:
    """It goes by `id`, since metrics overload `==` and their hashes change."""

    def __init__(self, bases: list[type]) -> None:
        self._bases = bases
        self._origins = Origins()
        self._entries: dict[int, MetricEntry] = {}
        self._kept: list[Any] = []
        self._functions: dict[object, FunctionMetric] = {}

    def is_metric(self, value: Any) -> bool:
        kind = type(value)
        return id(value) in self._entries or (
            issubclass(kind, tuple(self._bases)) and not any(one.is_internal(kind) for one in LIBRARIES)
        )

    def entry(self, metric: Any) -> MetricEntry:
        if id(metric) not in self._entries:
            self.add(metric, MetricEntry(self._origins.next(type(metric))))
        return self._entries[id(metric)]

    def of_function(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> FunctionMetric:
        """Return the metric that stands for this line's calls of the function with these settings."""
        if (key := (function, script_stack(), repr((args, kwargs)))) not in self._functions:
            self._functions[key] = metric = FunctionMetric(function, args, kwargs)
            self.add(metric, MetricEntry(self._origins.next(f"{function.__name__}()")))
        return self._functions[key]

    def add(self, metric: Any, entry: MetricEntry) -> None:
        self._entries[id(metric)] = entry
        try:
            weakref.finalize(metric, self._entries.pop, id(metric), None).atexit = False
        except TypeError:  # It has __slots__. Its id must not pass to another object.
            self._kept.append(metric)

    def reference(self, value: Any) -> Reference | None:
        entry = self._entries.get(id(value))
        return (entry.source.origin, entry.part) if entry and entry.source else None

    def forget_calls(self) -> None:
        """Prepare for a new log, which has no snapshot of any metric yet."""
        for key, entry in list(self._entries.items()):
            self._entries[key] = MetricEntry(entry.origin)
