"""Finds a catalogue implementation of what a script's metric computes, and measures if it is faster."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import prod
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from ..catalog import DEFINITIONS, Definition
from ..catalog.parameters import AVERAGES
from ..inputs.batch import Batch, arguments, call, concatenate, count_bytes
from ..inputs.kind import count_classes
from ..inputs.results import numbers_of
from ..inputs.tensors import float_types, narrowest, to_numpy, to_tensors
from ..plugins import building
from ..plugins.adapters import adapt
from ..plugins.contract import Context, Metric
from ..report.units import ratio

_IMPLS = ("custom-cpu", "cpu-tensor")
_ATTRIBUTES = {
    "k": ("top_k", "k", "_k"),
    "threshold": ("threshold",),
    "ignore_index": ("ignore_index",),
    "bins": ("n_bins",),
    "data_range": ("data_range",),
}
"""Where the libraries' metrics keep each of the catalogue's parameters."""
_BATCHES, _BYTES, _DRAWN_ROWS, _DRAWN_NUMBERS = 20, 16 << 20, 200, 1 << 20
_ROUNDS, _LEAST_GAIN = 9, 1.25
"""It is called faster if it is this many times as fast in each of the rounds."""


def faster_alternative(make: Callable[[], Any], batches: list[Batch], ctx: Context, on_gpu: bool) -> str:
    """Describe a faster implementation of what `make` builds, or of a collection's parts, if any."""
    sizes = np.cumsum([count_bytes(batch) for batch in batches[:_BATCHES]])
    batches = batches[: max(1, int((sizes <= _BYTES).sum()))]
    made = make()
    if not any(base.__name__ == "MetricCollection" for base in type(made).__mro__):
        return _alternative(make, batches, ctx, on_gpu)
    parts = {name: partial(lambda key: make()[key], name) for name in made.keys(keep_base=True)}
    found = {name: _alternative(part, batches, ctx, on_gpu) for name, part in parts.items()}
    return " ".join(f"For {name} alone: {text}" for name, text in found.items() if text)


def _alternative(make: Callable[[], Any], batches: list[Batch], ctx: Context, on_gpu: bool) -> str:
    def theirs() -> Metric:
        return adapt(make(), ctx)

    columns = [arguments(batch) for batch in batches]
    if not (match := _same_definition(theirs, vars(make()), batches)):
        return ""
    definition, params = match
    expectation = definition.expect(to_numpy(concatenate(columns)), params, narrowest(float_types(columns)))
    gains = {}
    for impl in _IMPLS:
        with suppress(Exception):  # It may lack a compiler or this metric, or refuse these batches.
            ours = building.create(definition.name, impl, **params)
            if expectation.compare(_value(ours, columns)).passed:
                gains[impl] = _gains(theirs(), batches, ours, columns)
    faster = [impl for impl in gains if min(gains[impl]) >= _LEAST_GAIN]
    if (best := max(faster, key=lambda impl: median(gains[impl]), default=None)) is None:
        return ""
    settings = "".join(f", {name}={value!r}" for name, value in params.items())
    return (
        f"mb.create({definition.name!r}, {best!r}{settings}) gives the same value, at least "
        f"{ratio(min(gains[best]))} as fast on one CPU thread.{' No GPU was timed.' * on_gpu}"
    )


def _same_definition(
    theirs: Callable[[], Metric], attributes: dict[str, Any], batches: list[Batch]
) -> tuple[Definition, dict[str, Any]] | None:
    """Find the reference that has the metric's value on the script's batches, and on drawn rows too."""
    try:
        value, rows = _value(theirs(), batches), to_numpy(concatenate([arguments(one) for one in batches]))
    except Exception:
        return None
    for definition in DEFINITIONS.values():
        with suppress(Exception):  # Most references refuse these rows, and the metric may refuse drawn ones.
            for params in _parameters(definition, attributes, rows):
                if _meets(definition, params, rows, value, narrowest(float_types(batches))) and all(
                    _meets(definition, params, to_numpy(drawn), _value(theirs(), [drawn]), "float32")
                    for drawn in _drawn_batches(definition, params)
                ):
                    return definition, params
    return None


def _meets(definition: Definition, params: dict[str, Any], rows: Batch, value: Any, dtype: str) -> bool:
    expectation = definition.expect(rows, params, dtype)
    return expectation.defined and expectation.compare(value).passed


def _drawn_batches(definition: Definition, params: dict[str, Any]) -> Iterator[Batch]:
    """Draw rows with uneven classes. On even ones, an accuracy and a macro F1 are nearly the same."""
    kind, shape, rng = definition.kind, definition.usual_shape, np.random.default_rng(0)
    rows = max(_DRAWN_NUMBERS // (kind.row_size(count_classes(params)) * prod(shape)), 2)
    for tilt in (0.1, 0.5, 0.9):
        drawn = kind.draw_shard(rng, min(rows, _DRAWN_ROWS) * prod(shape), params, tilt)
        yield to_tensors(kind.fold(drawn, shape), "float32", "cpu")


def _parameters(definition: Definition, attributes: dict[str, Any], rows: Any) -> Iterator[dict[str, Any]]:
    kind, params = definition.kind, {}
    if kind.has_classes:
        params[kind.classes_parameter] = rows[0].shape[kind.class_axis]
    for name in _ATTRIBUTES.keys() & {*definition.defaults, *definition.optional}:
        found = [attributes[one] for one in _ATTRIBUTES[name] if attributes.get(one) is not None]
        params |= {name: np.asarray(found[0]).item()} if found else {}
    for average in AVERAGES if "average" in definition.defaults else [None]:
        yield definition.resolve(params | ({"average": average} if average else {}))


def _value(metric: Metric, batches: list[Any]) -> Any:
    metric.reset()
    for batch in batches:
        call(metric.update, to_tensors(batch, None, "cpu"))
    return numbers_of(metric.compute())


def _gains(theirs: Metric, batches: list[Batch], ours: Metric, columns: list[Any]) -> list[float]:
    """Time a pass of each in turns, after one to warm up, and return each round's ratio of their times."""

    def seconds(metric: Metric, given: list[Any]) -> float:
        copies = to_tensors(given, None, "cpu")
        started = perf_counter()
        metric.reset()
        for batch in copies:
            call(metric.update, batch)
        metric.compute()
        return perf_counter() - started

    return [seconds(theirs, batches) / seconds(ours, columns) for _ in range(_ROUNDS + 1)][1:]
