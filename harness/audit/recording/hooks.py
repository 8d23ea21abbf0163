"""Wraps the methods of metrics, DataLoaders and process groups, so that the recorder sees their calls."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, update_wrapper, wraps
from pathlib import Path
from time import perf_counter
from types import FunctionType, MemberDescriptorType
from typing import TYPE_CHECKING, Any, TypeVar

from ...libraries import LIBRARIES, Logger, Watched
from ..events import CUTS, FOLDER_VARIABLE
from .output import OUTPUT

if TYPE_CHECKING:
    from .recorder import Recorder

T = TypeVar("T")
Function = Callable[..., Any]

BASES: list[type] = []
"""The base classes of the libraries' metrics, as far as the script has imported them."""
_METHODS = ("update", "compute", "reset")
_FUNCTION = "function"
"""Stands in place of a method's name where the metric is a function."""
_COLLECTIVES = ("allreduce", "reduce", "allgather", "gather", "_allgather_base", "all_gather_single")
"""The methods of a process group that bring the ranks' data together."""
_WRAPPERS: set[Function] = set()


def audited(metric: T) -> T:
    """Add an object with `update()` and `compute()` to `metricbench audit`, and return it.

    Call it in each rank, before the first update. Outside an audit it does nothing. It never raises: an
    object that cannot be recorded works as before, and the audit says why it is not judged.
    """
    if FOLDER_VARIABLE in os.environ and not issubclass(type(metric), tuple(BASES)):
        with suppress(Exception):
            if obstacle := _watch_object(metric):
                _recorder().decline(metric, obstacle)
            else:
                _recorder().metrics.entry(metric)
    return metric


def _watch_object(metric: Any) -> str | None:
    """Wrap the object's methods. If that might change what they do, wrap none and return the reason."""
    if isinstance(metric, type):
        return f"the script gave mb.audited the class {metric.__name__}. Give it an instance"
    steps = []
    for name in _METHODS:
        member = inspect.getattr_static(metric, name, None)
        held = member is not inspect.getattr_static(type(metric), name, None)
        if member is None and callable(getattr(metric, name, None)):
            steps.append(partial(_wrap, type(metric), "__getattr__", _watch_delegated))
        elif (held or isinstance(member, MemberDescriptorType)) and callable(getattr(metric, name, None)):
            steps.append(partial(_watch_attribute, metric, name))
        elif type(member) is FunctionType and not inspect.iscoroutinefunction(member):
            steps.append(partial(_watch_method, type(metric), name))
        elif member is not None:
            return (
                f"the object's {name} is a {type(member).__name__}, and the audit can record only ordinary "
                "methods"
            )
        elif name != "reset":
            return f"the object has no method {name}(), so the audit cannot see its value"
    for step in steps:
        step()
    return None


@cache
def _recorder() -> Recorder:
    started = perf_counter()
    from .recorder import Recorder

    return Recorder(BASES, perf_counter() - started)


def _record(metric: Any, method: str, function: Function, args: Any, kwargs: Any) -> Any:
    if method == _FUNCTION:
        return _recorder().call_function(metric, function, args, kwargs)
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


def _watch_delegated(look_up: Function, metric: Any, name: str) -> Any:
    """Stand in for the `__getattr__` by which an object passes its calls on to another."""
    found = look_up(metric, name)
    return WatchedAttribute(metric, name, found) if name in _METHODS and callable(found) else found


def _wrap(owner: Any, name: str, through: Function) -> None:
    """Replace a function of a class or a module with one that calls `through(function, *arguments)`."""
    function = getattr(owner, name, None)
    if function is None or unwatched(function):
        return

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        return through(function, *args, **kwargs)

    _WRAPPERS.add(watched)
    # A metaclass may forbid changes.
    (type.__setattr__ if isinstance(owner, type) else setattr)(owner, name, watched)


def _watch_method(owner: type, name: str) -> None:
    def through(function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not args:  # It is called on the class, with no instance or with `self` as a keyword.
            return function(**kwargs)
        return _call(args[0], name, partial(function, args[0]), args[1:], kwargs)

    _wrap(owner, name, through)


def _watch_library(watched: Watched, module: Any) -> None:
    """Watch the methods in a base class and all its subclasses, and the attributes in each instance."""
    base = getattr(module, watched.name)

    def watch_class(owner: type) -> None:
        for name in watched.methods:
            _watch_method(owner, name)

    def on_subclass(owner: Any, /, **options: Any) -> None:
        super(base, owner).__init_subclass__(**options)
        watch_class(owner)

    def on_new(function: Function, metric: Any, /, *args: Any, **kwargs: Any) -> None:
        function(metric, *args, **kwargs)
        if _recorder().metrics.is_metric(metric):
            _recorder().metrics.entry(metric)
            for name in watched.attributes:
                _watch_attribute(metric, name)

    BASES.append(base)
    for owner in (base, *base.__subclasses__()):
        watch_class(owner)
    base.__init_subclass__ = classmethod(on_subclass)
    for name in ("__init__", "__setstate__"):
        _wrap(base, name, on_new)


def _hook_functions(module: Any) -> None:
    """Wrap a module's public functions under all their names in its package, so that they still pickle."""

    def watch(function: Function) -> Function:
        @wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if "torch" not in sys.modules:  # There is no pass, and the recorder would import it.
                return function(*args, **kwargs)
            return _call(watched, _FUNCTION, function, args, kwargs)

        return watched

    loaded = [
        vars(one) for name, one in list(sys.modules.items()) if name.startswith(module.__name__) and one
    ]
    public = (one for name, one in vars(module).items() if type(one) is FunctionType and name[0] != "_")
    offered = (
        one
        for names in loaded
        for name in names.get("__all__", ())
        if type(one := names.get(name)) is FunctionType
    )
    own = {one: watch(one) for one in (*public, *offered) if one.__module__.startswith(module.__name__)}
    for names in loaded:
        names.update(
            {name: own[one] for name, one in names.items() if type(one) is FunctionType and one in own}
        )


def _hook_logger(logger: Logger, module: Any) -> None:
    if owner := getattr(module, logger.owner, None):
        _wrap(owner, logger.method, partial(OUTPUT.log, logger))


def _hook_merging(name: str, module: Any) -> None:
    _wrap(module, name, lambda *call, **kwargs: _recorder().merge(*call, **kwargs))


def _hook_loaders(module: Any) -> None:
    iterators = module._BaseDataLoaderIter
    _wrap(module.DataLoader, "__init__", lambda *call, **kw: _recorder().passes.make_loader(*call, **kw))
    _wrap(module.DataLoader, "__len__", lambda *call: _recorder().passes.length(*call))
    _wrap(iterators, "__init__", lambda *call, **kwargs: _recorder().passes.start(*call, **kwargs))
    _wrap(iterators, "_reset", lambda *call, **kwargs: _recorder().passes.start(*call, **kwargs))
    _wrap(iterators, "_next_index", lambda *call: _recorder().passes.next_index(*call))
    _wrap(iterators, "__next__", lambda *call: _recorder().passes.next_batch(*call))
    with_workers = module._MultiProcessingDataLoaderIter
    _wrap(with_workers, "_process_data", lambda *call: _recorder().passes.from_worker(*call))


class TrainingCalls:
    """What has been called since the recorder last looked. torch.compile may trace the hooks that set it."""

    backward = False
    step = False


def _hook_backward(autograd: Any) -> None:
    def through(function: Function, /, *args: Any, **kwargs: Any) -> Any:
        TrainingCalls.backward = True
        return function(*args, **kwargs)

    _wrap(autograd, "backward", through)


def _hook_optimizers(module: Any) -> None:
    def on_step(*_: Any) -> None:
        TrainingCalls.step = True

    module.register_optimizer_step_post_hook(on_step)


def _hook_recut_trainer(module: Any) -> None:
    if Path(os.environ[FOLDER_VARIABLE], CUTS).exists():
        from .recutting import evaluate_in_trainer

        _wrap(module.Trainer, "evaluation_loop", evaluate_in_trainer)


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

    def collective(function: Function, /, *args: Any, **kwargs: Any) -> Any:
        _recorder().collective()
        return function(*args, **kwargs)

    _wrap(module, "init_process_group", through)
    for name in _COLLECTIVES:
        _wrap(module.ProcessGroup, name, collective)


def install() -> None:
    """Have each library wrapped right after the script has imported it. This imports none of them."""
    from wrapt import register_post_import_hook

    for library in LIBRARIES:
        for watched in library.watched:
            register_post_import_hook(partial(_watch_library, watched), watched.module)
        for module, name in library.merging_functions:
            register_post_import_hook(partial(_hook_merging, name), module)
        for module in library.function_modules:
            register_post_import_hook(_hook_functions, module)
        for logger in library.loggers:
            register_post_import_hook(partial(_hook_logger, logger), logger.module)
    OUTPUT.start()
    register_post_import_hook(lambda module: _wrap(module.Handler, "handle", OUTPUT.handle), "logging")
    register_post_import_hook(_hook_compiler, "torch._dynamo")
    register_post_import_hook(_hook_loaders, "torch.utils.data.dataloader")
    register_post_import_hook(_hook_backward, "torch.autograd")
    register_post_import_hook(_hook_optimizers, "torch.optim.optimizer")
    register_post_import_hook(_hook_recut_trainer, "transformers.trainer")
    register_post_import_hook(_hook_process_groups, "torch.distributed.distributed_c10d")
