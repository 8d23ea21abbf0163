"""Finds the catalogue's metric that has the values of a script's, so that `run` can time both."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..catalog import DEFINITIONS, Definition
from ..catalog.parameters import averages_of
from ..inputs.batch import Batch, arguments, call, concatenate, count_bytes
from ..inputs.kind import InputKind, count_classes
from ..inputs.tensors import float_types, narrowest, to_numpy, to_tensors
from ..judge.values import value_of
from ..launch import Rank
from ..libraries import LIBRARIES, library_of
from ..plugins import building, registry
from ..plugins.adapters import adapt
from ..plugins.contract import Context, Metric
from ..report.wording import listed

_IMPLS = ("cpu-tensor", "custom-cpu", "gpu-tensor", "custom-cuda")
_BATCHES, _BYTES, _DRAWN_ROWS, _DRAWN_NUMBERS = 20, 16 << 20, 200, 1 << 20

_PLUGIN = '''"""Adds other implementations of the recorded metrics, which give the same values."""

import metricbench as mb
from metricbench.reproduce import build_recorded
'''
_REGISTRATION = """
mb.implementation({name!r}, name={impl!r}, devices={devices!r}, usage={usage!r})(
    lambda ctx: {expression}
)
"""
_FUSED_RUNS = """
# For each metric, the implementations above whose code mb.fuse runs.
FUSED_RUNS = {!r}
"""
_FUSED = """
mb.implementation({name!r}, name="torchmetrics-fused", usage="mb.fuse(metric)",
                  variant_of=FUSED_RUNS.get({name!r}, ()))(
    lambda ctx: mb.fuse(build_recorded(ctx, __file__, {stem!r}))
)
"""


class Match(NamedTuple):
    metric: str
    params: dict[str, Any]


Matches = dict[str, Match]
"""The match of each member of a collection, by its key, or else that of the whole metric under ""."""


def find_matches(make: Callable[[], Any], batches: list[Batch], ctx: Context) -> Matches:
    """Look up what `make` builds. Return nothing unless the catalogue has all of it."""
    if isinstance(batches[0], dict):  # The catalogue's implementations take their inputs by position.
        return {}
    sizes = np.cumsum([count_bytes(batch) for batch in batches[:_BATCHES]])
    batches = batches[: max(1, int((sizes <= _BYTES).sum()))]

    def build(key: str) -> Any:
        made = make()
        return library_of(made).members(made)[key] if key else made

    def adapted(key: str) -> Metric:
        return adapt(build(key), ctx)

    matches, whole = {}, make()
    for key in library_of(whole).members(whole) or [""]:
        if not (
            match := _same_definition(partial(adapted, key), getattr(build(key), "__dict__", {}), batches)
        ):
            return {}
        matches[key] = match
    return matches


def describe(matches: Matches) -> str:
    calls = (f"{one.metric}({', '.join(_keywords(one.params))})" for one in matches.values())
    return f"metricbench's {listed(calls)}"


def plugin_source(rank: Rank, by_name: dict[str, Matches]) -> str:
    """Write a plug-in that registers the matches' implementations under the recorded metrics' names."""
    shipped = {(one.metric, one.name): one for one in registry.implementations()}
    parts, fused_runs = [_PLUGIN], {}
    for name, matches in by_name.items():
        for impl in _IMPLS:
            if not all((one.metric, impl) in shipped for one in matches.values()):
                continue
            calls = {}
            for key, (metric, params) in matches.items():
                given = ", ".join([repr(metric), repr(impl), "device=ctx.device", *_keywords(params)])
                calls[key] = f"mb.create({given})"
                # This compiles a kernel now. The ranks of `run` are confined, and cannot cache it.
                with suppress(Exception):
                    building.create(metric, impl, device=rank.device, **params)
            members = ", ".join(f"{key!r}: {call}" for key, call in calls.items())
            expression = calls.get("", f"{{{members}}}")
            devices, usage = shipped[metric, impl].devices, expression.replace("ctx.device", "{device}")
            parts.append(
                _REGISTRATION.format(
                    name=name, impl=impl, devices=devices, usage=usage, expression=expression
                )
            )
        fused = [shipped.get((one.metric, "torchmetrics-fused")) for one in matches.values()]
        first, *others = (one.variant_of if one else () for one in fused)
        fused_runs[name] = tuple(impl for impl in first if all(impl in other for other in others))
    return "".join([*parts, _FUSED_RUNS.format(fused_runs)])


def compile_kernels(rank: Rank) -> None:
    """Compile both libraries of kernels that `mb.fuse` may use: that of the sums, and that of the sorts."""
    for metric in ("accuracy", "roc_auc"):
        with suppress(Exception):
            building.create(metric, "custom-cpu", device=rank.device)


def can_be_fused(made: Any) -> bool:
    """Tell whether `mb.fuse` would change this metric."""
    return "fused by" not in repr(made) and "fused by" in repr(building.fuse(made))


def fused_source(name: str, stem: str) -> str:
    """Write the lines of a plug-in that register a recorded metric once more, fused."""
    return _FUSED.format(name=name, stem=stem)


def _keywords(params: dict[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in params.items()]


def _same_definition(
    theirs: Callable[[], Metric], attributes: dict[str, Any], batches: list[Batch]
) -> Match | None:
    """Find the reference that has the metric's value on the script's batches, and on drawn rows too."""
    try:
        value = _value(theirs(), batches)
    except Exception:
        return None

    @lru_cache(maxsize=1)
    def joined(kind: InputKind) -> Any:
        return to_numpy(concatenate([kind.in_usual_form(arguments(one)) for one in batches]))

    for definition in DEFINITIONS.values():
        with suppress(Exception):  # Most references refuse these rows, and the metric may refuse drawn ones.
            rows = joined(definition.kind)
            for params in _parameters(definition, attributes, rows):
                if _meets(definition, params, rows, value, narrowest(float_types(batches))) and all(
                    _meets(definition, params, to_numpy(drawn), _value(theirs(), [drawn]), "float32")
                    for drawn in _drawn_batches(definition, params)
                ):
                    return Match(definition.name, dict(params))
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
    for name, attribute in (pair for library in LIBRARIES for pair in library.parameter_attributes):
        if name in (*definition.defaults, *definition.optional) and attributes.get(attribute) is not None:
            params.setdefault(name, np.asarray(attributes[attribute]).item())
    for average in averages_of(definition.name) if "average" in definition.defaults else [None]:
        yield definition.resolve(params | ({"average": average} if average else {}))


def _value(metric: Metric, batches: list[Any]) -> Any:
    metric.reset()
    for batch in batches:
        call(metric.update, to_tensors(batch, None, "cpu"))
    return value_of(metric.compute())
