"""The interface of a library. Its defaults suit an object that follows the contract as it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from ..plugins.contract import Context, Metric


class KnownFault(NamedTuple):
    """A fault of a library's base class, which a user's metric inherits without having any of its own."""

    name: str
    base: str
    remedy: str
    """What goes wrong and how to avoid it, in words for the user."""
    conditions: frozenset[str]
    """A failing program must hold one of these."""
    apply: Callable[[Any], bool]
    """Applies the remedy to a metric, and tells whether the metric could have the fault at all.

    It must change nothing else, or it could hide a fault of the metric's own. Reproducers embed it.
    """
    control: Callable[[Context], Any] | None = None
    """Builds a minimal sound subclass that has the fault. It takes `values` and integer `weights`, and
    computes the sum of their products."""
    backend: str | None = None
    """The one back end on which it shows. There it shows on any shards, so it needs no condition and no
    control, and it is named for the library's own metrics too."""


def instances_in(metric: Any, kind: type) -> list[Any]:
    """Find the objects of a class in a metric, such as the members of a collection or a wrapper's metric."""
    found, seen, waiting = [], set(), [metric]
    while waiting:
        if id(one := waiting.pop()) in seen or isinstance(one, type | ModuleType):
            continue
        seen.add(id(one))
        found += [one] if isinstance(one, kind) else []
        waiting += one.values() if isinstance(one, dict) else one if isinstance(one, list | tuple) else ()
        waiting += getattr(one, "__dict__", {}).values()
    return found


class Watched(NamedTuple):
    """A base class whose instances an audit records."""

    module: str
    name: str
    methods: tuple[str, ...]
    attributes: tuple[str, ...] = ()
    """The methods that each instance holds for itself."""


class LoggedValues(NamedTuple):
    values: Mapping[str, Any]
    stage: Literal["training", "evaluation"] | None = None
    """The stage whose final results they are, if the library knows that."""


class Logger(NamedTuple):
    """A method through which a script logs numbers, and which an audit therefore watches."""

    name: str
    """What a report says that the numbers were logged through."""
    module: str
    owner: str
    method: str
    read: Callable[..., LoggedValues]
    """Takes the method's result, and then its arguments."""


class Library:
    name = ""
    packages: tuple[str, ...] = ()
    """The packages, or single modules, that define its classes of metrics."""
    distribution = ""
    """The name by which it is installed, if a run should record its version."""
    preload: tuple[str, ...] = ()
    """The modules that the fork server imports for the ranks."""
    faults: tuple[KnownFault, ...] = ()
    unsupported_on: Mapping[str, str] = MappingProxyType({})
    """The back ends on which its metrics cannot run, each with the reason for which they are skipped."""

    # Reproducers embed these two, so they must be plain classes or functions that use nothing else of ours.
    adapter: Callable[[Any, Context], Metric] | None = None
    """Gives one of its metrics the three methods of the contract."""
    set_up: Callable[[], None] | None = None
    """Runs in each rank once that has joined the others."""

    watched: tuple[Watched, ...] = ()
    merging_functions: tuple[tuple[str, str], ...] = ()
    """The module and the name of each function that returns merged copies of metrics."""
    function_modules: tuple[str, ...] = ()
    """The modules whose public functions are metrics."""
    loggers: tuple[Logger, ...] = ()
    repeating_functions: tuple[tuple[str, str], ...] = ()
    """Its functions that print or pass on what a logger has had, each after the last part of its module."""
    metric_modules: tuple[str, ...] = ()
    """The packages whose code an audit runs again even where it cannot confine it."""
    parameter_attributes: tuple[tuple[str, str], ...] = ()
    """Parameters of the catalogue, each with the attribute in which this library's metrics keep it."""

    def adapt_dictionary(self, members: Mapping[str, Any], ctx: Context, one_by_one: Any) -> Metric:
        """Adapt a dictionary of its metrics. `one_by_one` is the adapter that calls each member in turn."""
        metric: Metric = one_by_one
        return metric

    def members(self, metric: Any) -> Mapping[str, Any]:
        """Return the metrics of a collection, by their keys in its result. Any other metric has none."""
        return {}

    def is_internal(self, kind: type) -> bool:
        """Tell whether this class of metrics is its own machinery, which an audit looks through."""
        return False

    def merges_ranks(self, metric: Any) -> bool:
        """Tell whether the metric may merge the ranks in `compute()`, or has been told not to."""
        return True

    def is_left_out(self, value: Any) -> bool:
        """Tell whether an audit's snapshot of a metric holds None in place of this object."""
        return False

    def transforms(self, metric: Any) -> tuple[str, ...]:
        """Name the metric's functions that run before `update()`, which recorded batches have passed."""
        return ()

    def batch_to_record(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Bring the arguments of `update()` to the harness's form, in which rows are the items of a list."""
        # Texts and detection targets are collated into a tuple.
        return tuple(list(one) if _is_collated(one) else one for one in arguments)

    def batch_for_adapter(self, recorded: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the arguments from which the adapter makes the recorded ones."""
        return recorded


def _is_collated(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, str | Mapping) for item in value)
