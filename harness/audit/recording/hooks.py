"""Wraps the methods of metrics, DataLoaders and process groups, so that the recorder sees their calls."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial, update_wrapper, wraps
from time import perf_counter
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

from ...errors import UsageError
from ..events import FOLDER_VARIABLE

if TYPE_CHECKING:
    from .recorder import Recorder

T = TypeVar("T")
Function = Callable[..., Any]

BASES: list[type] = []
"""The base classes of the libraries' metrics, as far as the script has imported them."""
_WRAPPERS: set[Function] = set()


def audited(metric: T) -> T:
    """Add an object with `update()` and `compute()` to `metricbench audit`, and return it.

    Call it in each rank, before the first update. Outside an audit it does nothing.
    """
    if FOLDER_VARIABLE not in os.environ or isinstance(metric, tuple(BASES)):
        return metric
    names = [name for name in ("update", "compute", "reset") if callable(getattr(metric, name, None))]
    if isinstance(metric, type) or names[:2] != ["update", "compute"]:
        raise UsageError(f"mb.audited takes an object with update() and compute(), not {metric!r:.60}")
    for name in names:
        if name in getattr(metric, "__dict__", ()) or not callable(getattr(type(metric), name, None)):
            _watch_attribute(metric, name)
        else:
            _watch_method(type(metric), name)
    _recorder().metrics.entry(metric)
    return metric


@cache
def _recorder() -> Recorder:
    started = perf_counter()
    from .recorder import Recorder

    return Recorder(BASES, perf_counter() - started)


def _record(metric: Any, method: str, function: Function, args: Any, kwargs: Any) -> Any:
    return _recorder().call(metric, method, function, args, kwargs)


_call: Function = _record


def unwatched(value: Any) -> Function | None:
    """Return the function behind one of these wrappers, which a snapshot holds in its place, or None."""
    return value.__wrapped__ if type(value) is FunctionType and value in _WRAPPERS else None  # type: ignore[attr-defined]


class WatchedAttribute:
    """Wraps a function that an instance holds. A copy or a pickle of the instance gets the plain function."""

    def __init__(self, metric: Any, name: str, function: Function) -> None:
        update_wrapper(self, function)
        self._metric, self._name, self._function = metric, name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._metric, self._name, self._function, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self._function]),)  # Built-ins alone, so that it loads without metricbench.


def _watch_attribute(metric: Any, name: str) -> None:
    if not isinstance(function := getattr(metric, name), WatchedAttribute):
        object.__setattr__(metric, name, WatchedAttribute(metric, name, function))


def _wrap(owner: Any, name: str, through: Function) -> None:
    """Replace a function of a class or a module with one that calls `through(function, *arguments)`."""
    function = getattr(owner, name, None)
    if function is None or unwatched(function):
        return

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        return through(function, *args, **kwargs)

    _WRAPPERS.add(watched)
    setattr(owner, name, watched)


def _watch_method(owner: type, name: str) -> None:
    def through(function: Function, metric: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _call(metric, name, partial(function, metric), args, kwargs)

    _wrap(owner, name, through)


def _watch_library(base: type, methods: tuple[str, ...], attributes: tuple[str, ...] = ()) -> None:
    """Watch `methods` in a base class and all its subclasses, and `attributes` in each instance."""

    def watch_class(owner: type) -> None:
        for name in methods:
            _watch_method(owner, name)

    def on_subclass(owner: Any, /, **options: Any) -> None:
        super(base, owner).__init_subclass__(**options)  # type: ignore[arg-type]
        watch_class(owner)

    def on_new(function: Function, metric: Any, /, *args: Any, **kwargs: Any) -> None:
        function(metric, *args, **kwargs)
        if _recorder().metrics.is_metric(metric):
            _recorder().metrics.entry(metric)
            for name in attributes:
                _watch_attribute(metric, name)

    BASES.append(base)
    for owner in (base, *base.__subclasses__()):
        watch_class(owner)
    base.__init_subclass__ = classmethod(on_subclass)  # type: ignore[assignment, method-assign]
    for name in ("__init__", "__setstate__"):
        _wrap(base, name, on_new)


def _hook_torcheval_toolkit(module: Any) -> None:
    """Every way to merge a torcheval metric goes through these two, which return merged copies."""
    for name in ("get_synced_metric", "get_synced_metric_collection"):
        _wrap(module, name, lambda *call, **kwargs: _recorder().merge(*call, **kwargs))


def _hook_loaders(module: Any) -> None:
    iterators = module._BaseDataLoaderIter
    _wrap(module.DataLoader, "__len__", lambda *call: _recorder().passes.length(*call))
    _wrap(iterators, "__init__", lambda *call, **kwargs: _recorder().passes.start(*call, **kwargs))
    _wrap(iterators, "_reset", lambda *call, **kwargs: _recorder().passes.start(*call, **kwargs))
    _wrap(iterators, "_next_index", lambda *call: _recorder().passes.next_index(*call))
    _wrap(iterators, "__next__", lambda *call: _recorder().passes.next_batch(*call))


def _hook_compiler(dynamo: Any) -> None:
    """Keep torch.compile out of the recorder. With `fullgraph`, a call must go unrecorded for that."""
    global _call
    from torch.compiler import is_dynamo_compiling

    record = dynamo.disable(_record)
    is_fullgraph = dynamo.assume_constant_result(
        lambda: dynamo.symbolic_convert.InstructionTranslator.current_tx().one_graph
    )

    def call(metric: Any, method: str, function: Function, args: Any, kwargs: Any) -> Any:
        if is_dynamo_compiling() and is_fullgraph():
            return function(*args, **kwargs)
        return record(metric, method, function, args, kwargs)

    _call = call


def _hook_process_groups(module: Any) -> None:
    def through(function: Function, /, *args: Any, **kwargs: Any) -> None:
        function(*args, **kwargs)
        _recorder().join(module.get_rank(), module.get_world_size())

    _wrap(module, "init_process_group", through)


HOOKS: dict[str, Callable[[Any], None]] = {
    # An instance of torchmetrics has its own update() and compute(), and the latter does the merging.
    "torchmetrics.metric": lambda module: _watch_library(
        module.Metric, ("forward", "reset", "merge_state"), ("update", "compute")
    ),
    "torchmetrics.collections": lambda module: _watch_library(
        module.MetricCollection, ("update", "forward", "compute", "reset")
    ),
    "ignite.metrics.metric": lambda module: _watch_library(module.Metric, ("update", "compute", "reset")),
    "torcheval.metrics.metric": lambda module: _watch_library(
        module.Metric, ("update", "compute", "reset", "merge_state")
    ),
    "torcheval.metrics.toolkit": _hook_torcheval_toolkit,
    "torch._dynamo": _hook_compiler,
    "torch.utils.data.dataloader": _hook_loaders,
    "torch.distributed.distributed_c10d": _hook_process_groups,
}
