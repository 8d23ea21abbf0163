"""The metrics, implementations and workloads known to this process, and the decorators that add to them.

A user's name wins over a shipped one, so a new version can ship any name without breaking a plug-in.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from .. import catalog
from ..backends import DEVICES, FRAMEWORKS
from ..catalog import Definition
from ..errors import UsageError, suggest
from ..inputs import OWN, input_kind
from ..store import YOURS
from .contract import Context

F = TypeVar("F", bound=Callable[..., Any])

SHIPPED = "metricbench.impls"

_FIRST_NAMES = """
    accuracy top_k_accuracy precision recall f1 confusion_matrix cohen_kappa precision_times_recall collection
    iou calibration_error perplexity token_accuracy binary_accuracy binary_precision binary_recall binary_f1
    binned_roc_auc binned_average_precision multilabel_precision multilabel_recall multilabel_f1 roc_auc
    average_precision mse rmse mae r2 pearson max_absolute_error manhattan_distance mean_normalized_bias
    fractional_bias wave_hedges_distance gmrae psnr mean inception_score worst_examples best_examples
"""
FIRST_METRICS = frozenset(_FIRST_NAMES.split())
"""The metrics of version 0.1. A plug-in's batches for one of these are meant for the shipped metric.

Under any later name they may be for a metric of the user's own that had the name first, so never add one.
"""


@dataclass(frozen=True)
class Implementation:
    metric: str
    name: str
    factory: Callable[[Context], Any]
    devices: tuple[str, ...]
    subgroups: bool
    syncs: tuple[str, ...]
    module: str
    """The module that registered it."""
    tolerance: float | None = None
    by_default: bool = True
    backends: tuple[str, ...] | None = None
    """The back ends that it runs on. None means all."""
    variant_of: tuple[str, ...] = ()
    usage: str | None = None
    copied: bool = False
    """Whether this rank got it as a pickled copy from a script or a notebook, and so cannot import it."""
    by_name: tuple[Path, tuple[Path, ...]] | None = None
    """For reproducers: a file with a pickle of `factory` that only names the user's classes, and the folders
    to import those from. A rank's copy holds their code, and so would never see a fix."""
    plugin: Path | None = None
    """The plug-in whose loading registered it, which may have been in a module that the plug-in imports."""

    @property
    def shipped(self) -> bool:
        return f"{self.module}.".startswith(f"{SHIPPED}.")

    @property
    def registered_in(self) -> str | None:
        """For a user's implementation, the module to import in order to register it."""
        if self.shipped:
            return None
        return self.plugin.stem if self.plugin else self.module

    @property
    def replaces_shipped(self) -> bool:
        """Whether it is a user's, and takes the place of a shipped implementation of the same name."""
        if self.shipped or (self.metric, self.name) not in _SHIPPED_IMPLEMENTATIONS:
            return False
        return self.metric in FIRST_METRICS or self.metric not in _own_definitions()


@dataclass(frozen=True)
class UserWorkload:
    name: str
    inputs: str
    """The name of an input kind, or "own" for the metrics that have none."""
    set_up: Callable[[Context], Callable[[], Iterable[Any]]]
    module: str


@dataclass(frozen=True)
class BatchSource:
    load: Callable[[], Any]
    split: bool
    module: str
    shipped: bool = False
    """Whether they are meant for the shipped metric of their name."""


@dataclass
class Registry:
    """What users have added with the decorators. Nothing that ships is in it."""

    definitions: dict[str, Definition] = field(default_factory=dict)
    implementations: dict[tuple[str, str], Implementation] = field(default_factory=dict)
    workloads: dict[str, UserWorkload] = field(default_factory=dict)
    batches: dict[str, BatchSource] = field(default_factory=dict)


REGISTRY = Registry()
_SHIPPED_IMPLEMENTATIONS: dict[tuple[str, str], Implementation] = {}


def implementation(
    metric: str,
    *,
    name: str,
    devices: Iterable[str] = DEVICES,
    subgroups: bool = False,
    syncs: Iterable[str] = (),
    tolerance: float | None = None,
    by_default: bool = True,
    backends: Iterable[str] | None = None,
    variant_of: Iterable[str] = (),
    usage: str | None = None,
) -> Callable[[F], F]:
    """Register a callable that turns a `Context` into an object with `reset`, `update` and `compute`.

    It may also return a torchmetrics, ignite or torcheval metric.

    `devices` lists the devices that its inputs may be on, and `backends` the back ends that it runs on, such
    as "horovod". On any other it is skipped. Set `subgroups` if it merges over `ctx.group`. `syncs` lists
    the values of `ctx.sync` that it takes, with the default first. For an approximation, `tolerance` is the
    relative error to allow. With `by_default=False`, it runs only when a flag or a config names it.

    `variant_of` names another implementation whose code this one runs, with an option set or under another
    interface. Of several names, the first that can run counts. The summary gives the winner's lead over the
    fastest implementation that is not its variant.

    `usage` is the Python expression that builds it in your own program, with `{device}` for the device. If it
    wins, the summary prints that in place of a call of `create`.
    """
    check_tolerance(tolerance)
    _check_name("metric", metric)
    _check_name("implementation", name)
    devices, syncs, originals = _as_tuple(devices), _as_tuple(syncs), _as_tuple(variant_of)
    for original in originals:
        _check_name("implementation", original)
    if usage is not None and not (isinstance(usage, str) and usage.strip() and usage.isprintable()):
        raise UsageError(
            f'implementation "{name}": usage must be one line of Python as a string, not {usage!r}'
        )
    if not devices or not set(devices) <= set(DEVICES):
        raise UsageError(
            f'implementation "{name}": devices must be among {", ".join(DEVICES)}, not {devices}'
        )
    only = None if backends is None else _as_tuple(backends)
    if only is not None and not (only and set(only) <= set(FRAMEWORKS)):
        raise UsageError(
            f'implementation "{name}": backends must be among {", ".join(FRAMEWORKS)}, not {only}'
        )
    module = _calling_module()

    def register(factory: F) -> F:
        if not callable(factory):
            raise UsageError(f'implementation "{name}" must be a class or function that takes a Context')
        entry = Implementation(
            metric,
            name,
            factory,
            devices,
            subgroups,
            syncs,
            module,
            tolerance,
            by_default,
            only,
            originals,
            usage,
        )
        table = _SHIPPED_IMPLEMENTATIONS if entry.shipped else REGISTRY.implementations
        taken = table.get((metric, name))
        if taken and not _redefines(taken.module, taken.factory, module, factory):
            raise UsageError(f'{metric} already has an implementation "{name}". Give this one another name.')
        table[metric, name] = entry
        return factory

    return register


def metric(
    name: str,
    *,
    inputs: str | None = None,
    params: Mapping[str, Any] | None = None,
    fixed_size: bool = False,
    counts: bool = False,
) -> Callable[[F], F]:
    """Define a metric by its NumPy reference, which gets all ranks' rows, as float64 and int64.

    `inputs` names the kind of batch, and may be left out for a metric that has `batches` or a workload.
    `params` gives the defaults of the reference's keyword arguments.
    Two promises make the checks stricter. `fixed_size=True` promises that a state of constant size is enough,
    and `counts=True` that the metric only compares and counts its inputs.
    """
    _check_name("metric", name)
    if inputs is not None:
        input_kind(inputs)
    module = _calling_module()

    def register(reference: F) -> F:
        taken = REGISTRY.definitions.get(name)
        if taken and not _redefines(
            getattr(taken.reference, "__module__", ""), taken.reference, module, reference
        ):
            raise UsageError(f'there already is a metric "{name}". Give this one another name.')
        REGISTRY.definitions[name] = catalog.define(
            name, inputs, reference, params or {}, fixed_size=fixed_size, counts=counts
        )
        return reference

    return register


def batches(metric: str, *, split: bool = True, shipped: bool = False) -> Callable[[F], F]:
    """Register a function that returns batches for a metric. This defines the metric if nothing else does.

    A batch is a tuple of arguments for `update()`, a dictionary of keyword arguments, or one argument. With
    `split`, scenarios may cut a batch along the first dimension that its arguments share.

    If the metric's name was added after version 0.1, as "wer" was, and you also register an implementation of
    it, it becomes a metric of your own. With `shipped=True`, the batches are for the shipped metric instead,
    with its reference and implementations.
    """
    _check_name("metric", metric)
    if shipped and metric not in catalog.DEFINITIONS:
        raise UsageError(
            f'shipped=True was given, but there is no shipped metric "{metric}". '
            f"{suggest(metric, catalog.DEFINITIONS)}"
        )
    module = _calling_module()

    def register(load: F) -> F:
        if not callable(load):
            raise UsageError(f'the batches of "{metric}" must be a function that returns them')
        taken = REGISTRY.batches.get(metric)
        if taken and not _redefines(taken.module, taken.load, module, load):
            raise UsageError(f'"{metric}" already has batches. Return them all from one function.')
        REGISTRY.batches[metric] = BatchSource(load, split, module, shipped)
        return load

    return register


def workload(name: str, *, inputs: str | None = None) -> Callable[[F], F]:
    """Register your own model and data as a source of the batches that metrics are timed on.

    The function takes a `Context`, sets up the model and the data, and returns a second function. Each call
    of that one makes one pass over the data, and yields the inputs of `update()` for each batch.
    The workload feeds the metrics whose kind of input is `inputs`, or by default those that have no kind.
    """
    _check_name("workload", name)
    kind = OWN if inputs is None else input_kind(inputs)
    module = _calling_module()

    def register(set_up: F) -> F:
        taken = REGISTRY.workloads.get(name)
        if taken and not _redefines(taken.module, taken.set_up, module, set_up):
            raise UsageError(f'there already is a workload "{name}". Give this one another name.')
        REGISTRY.workloads[name] = UserWorkload(name, kind.name, set_up, module)
        return set_up

    return register


def definitions() -> dict[str, Definition]:
    return catalog.DEFINITIONS | _own_definitions()


def _own_definitions() -> dict[str, Definition]:
    """Return the users' metrics. Batches, or a workload of no input kind, define one without a reference."""
    implemented = dict.fromkeys(metric for metric, _ in REGISTRY.implementations)
    implied = [name for name in REGISTRY.batches if name in implemented or name not in catalog.DEFINITIONS]
    if any(one.inputs == OWN.name for one in REGISTRY.workloads.values()):
        implied += implemented
    taken = {
        *FIRST_METRICS,
        *REGISTRY.definitions,
        *(name for name, one in REGISTRY.batches.items() if one.shipped),
    }
    return REGISTRY.definitions | {name: _without_reference(name) for name in implied if name not in taken}


@cache
def _without_reference(name: str) -> Definition:
    return catalog.define(name, None, None, {})


def check_tolerance(tolerance: object) -> None:
    number = isinstance(tolerance, int | float) and not isinstance(tolerance, bool) and 0 < tolerance < 1
    if tolerance is not None and not number:
        raise UsageError(f"tolerance is a relative error between 0 and 1, such as 1e-2, not {tolerance!r}")


def implementations() -> list[Implementation]:
    """List the shipped implementations, and then users'. A metric that a user defines has no shipped ones."""
    import_module(SHIPPED)
    own = _own_definitions()
    shipped = {key: one for key, one in _SHIPPED_IMPLEMENTATIONS.items() if one.metric not in own}
    return list((shipped | REGISTRY.implementations).values())


def find_definition(name: str) -> Definition:
    known = definitions()
    if name not in known:
        raise UsageError(f'no metric "{name}". {suggest(name, known)}')
    return known[name]


def find_implementation(metric: str, name: str) -> Implementation:
    known = {entry.name: entry for entry in implementations() if entry.metric == metric}
    if name not in known:
        raise UsageError(f'no implementation "{name}" of {metric}. {suggest(name, known)}')
    return known[name]


def find_workload(name: str) -> UserWorkload:
    """Return a user's workload by the name that records give it."""
    return REGISTRY.workloads[name if name in REGISTRY.workloads else name.removesuffix(YOURS)]


def _check_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"the name of the {kind} must be a non-empty string, not {name!r}")


def _as_tuple(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _calling_module() -> str:
    return str(sys._getframe(2).f_globals.get("__name__", "__main__"))


def _redefines(old_module: str, old: object, new_module: str, new: object) -> bool:
    """Tell whether `new` is `old` defined again, as by a notebook cell that is rerun, and not a clash."""
    before, now = (getattr(code, "__qualname__", "<lambda>") for code in (old, new))
    # In a file, two lambdas or partials under one name are a mistake that would leave the first unverified.
    known_by_name = new_module == "__main__" or not now.endswith("<lambda>")
    return old is new or (old_module == new_module and before == now and known_by_name)
