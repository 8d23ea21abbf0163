"""Turns the arguments of `mb.verify_metric` into a registry of their own, as a plug-in would have made."""

import inspect
import pickle
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import catalog
from ..backends import DEVICES
from ..errors import UsageError
from ..inputs.own import OwnBatches
from ..launch.pickling import dumps
from ..module_paths import import_root
from ..store import YOURS
from .built_early import bring_up_to_date, find_notes
from .contract import Context
from .registry import FIRST_METRICS, BatchSource, Implementation, Registry, check_tolerance

IMPL = "yours"
UP_TO_DATE = "yours, up to date"
"""The same instance, as if it had been built in each rank. It is there only if the instance has notes."""


def registry_of(
    metric: Any,
    batches: Any,
    reference: Any,
    split: bool,
    tolerance: float | None,
    device: str | None,
    caller: str,
    folder: Path,
) -> Registry:
    """`caller` is the calling module. The batches are saved in `folder`, so that no rank is sent them all."""
    check_tolerance(tolerance)
    if reference is not None and not callable(reference):
        raise UsageError(f"reference must be a function of the batches' arguments, not {reference!r:.60}")
    is_instance = not isinstance(metric, type) and (hasattr(metric, "update") or isinstance(metric, Mapping))
    if not is_instance and not callable(metric):
        raise UsageError(
            f"the metric is a {type(metric).__name__}. Give an object with update(), compute() and reset(), "
            "or a class or function that makes one."
        )
    maker = type(metric) if is_instance else getattr(metric, "func", metric)
    name = getattr(maker, "__name__", "").strip("<>").replace("lambda", "metric") or "metric"
    name = name + YOURS if name in FIRST_METRICS else name

    file = folder / "batches.pickle"
    file.write_bytes(dumps([rows.dataset for rows in OwnBatches.collect(batches, split=split).batches]))
    module = getattr(maker, "__module__", None) or caller
    module = caller if module.startswith("metricbench.") else module  # As for an object from mb.create.
    devices = ("cpu",) if device == "cpu" else DEVICES
    entry = Implementation(name, IMPL, _factory(metric, is_instance), devices, False, (), module, tolerance)
    by_name = _pickle_by_name(entry.factory, {module, caller}, folder / "factory.pickle")
    implementations = {(name, IMPL): replace(entry, by_name=by_name)}
    if is_instance and find_notes(metric):
        factory = partial(_build_up_to_date, entry.factory)
        implementations[name, UP_TO_DATE] = replace(entry, name=UP_TO_DATE, factory=factory)
    return Registry(
        {name: catalog.define(name, None, reference, {})} if reference else {},
        implementations,
        batches={name: BatchSource(lambda: pickle.loads(file.read_bytes()), split, caller)},
    )


def _factory(metric: Any, is_instance: bool) -> Callable[[Context], Any]:
    """Return a nested function, which a reproducer holds by value and so without this module's name."""
    takes_context = not is_instance and _takes_context(metric)

    def build(ctx: Context) -> Any:
        made = deepcopy(metric) if is_instance else metric(ctx) if takes_context else metric()
        members = made.values() if isinstance(made, dict) else [made]
        for member in members:
            if ctx.device.type != "cpu" and not takes_context and hasattr(member, "to"):
                member.to(ctx.device)
            if is_instance and hasattr(member, "reset"):
                member.reset()
        return made

    return build


def _pickle_by_name(factory: object, modules: set[str], file: Path) -> tuple[Path, tuple[Path, ...]] | None:
    """Make `Implementation.by_name`, unless a reproducer could not import one of these modules."""
    roots = []
    for name in sorted(modules - {"__main__"}):
        # To import a module that makes this call as it loads would make the call again.
        loading = getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)
        if loading or (root := import_root(name)) is None:
            return None
        roots.append(root)
    try:
        file.write_bytes(dumps(factory))
    except Exception:  # A copy may still be possible. If not, sending it to the ranks says why.
        return None
    return file, tuple(roots)


def _build_up_to_date(build: Callable[[Context], Any], ctx: Context) -> Any:
    made = build(ctx)
    bring_up_to_date(made)
    for member in made.values() if isinstance(made, dict) else [made]:
        if hasattr(member, "reset"):  # It may size its state by a note.
            member.reset()
    return made


def _takes_context(factory: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return False
    required = [one.name for one in parameters if one.default is one.empty and one.kind < one.VAR_POSITIONAL]
    # A class's one argument is more often its number of classes than a context.
    if len(required) > 1 or (
        required and isinstance(factory, type) and required[0] not in ("ctx", "context")
    ):
        raise UsageError(
            f"the metric cannot be built: it needs {', '.join(required)}. Give an instance of it, or a "
            "function that builds it and takes either no argument or an mb.Context."
        )
    return bool(required)
