"""Gives library metrics the three methods of the contract. Reproducers embed this code."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .contract import Context, Metric


class IgniteAdapter:
    """Feeds a metric as ignite's Engine would, with the arguments of `update()` as the engine's output."""

    def __init__(self, metric: Any) -> None:
        self.metric = metric
        self.reset = metric.reset
        self.compute = metric.compute
        self.state_dict, self.load_state_dict = metric.state_dict, metric.load_state_dict
        # MetricsLambda.update() would count a batch twice in a metric that its formula names twice.
        sources = {id(source): source for source in ignite_sources(metric)}
        self.steps = [(source.update, source._output_transform) for source in sources.values()]

    def update(self, *inputs: Any, **named: Any) -> None:
        output = named or (inputs if len(inputs) > 1 else inputs[0])
        for update, transform in self.steps:
            given = transform(output)
            if named and isinstance(given, Mapping) and (keys := update.__self__.required_output_keys):
                given = tuple(given[key] for key in keys)
            update(given)

    def __reduce__(self) -> tuple[Any, ...]:
        return IgniteAdapter, (self.metric,)


def ignite_sources(metric: Any) -> list[Any]:
    """List the metrics that hold the state behind an expression such as `precision * recall`."""
    from ignite import metrics

    if not isinstance(metric, metrics.MetricsLambda):
        return [metric] if isinstance(metric, metrics.Metric) else []
    return [source for part in (*metric.args, *metric.kwargs.values()) for source in ignite_sources(part)]


class TorchevalAdapter:
    """Merges through torcheval's toolkit, since a torcheval metric's own `compute()` sees one rank only."""

    def __init__(self, metric: Any, ctx: Context) -> None:
        from torcheval.metrics.toolkit import sync_and_compute

        self.metric = metric
        self.reset = metric.reset
        self.update = torcheval_update(metric)
        self.state_dict, self.load_state_dict = metric.state_dict, metric.load_state_dict
        self.compute = partial(sync_and_compute, metric, ctx.group) if ctx.world_size > 1 else metric.compute


def torcheval_update(metric: Any) -> Callable[..., object]:
    """Return an `update` that takes every input by position. Mean and Sum take their weight by keyword."""
    update: Callable[..., object] = metric.update
    parameters = list(inspect.signature(update).parameters.values())
    if len(parameters) == 2 and parameters[1].name == "weight":
        return partial(weighted_update, update)  # A copy of the metric would share a closure.
    return update


def weighted_update(update: Callable[..., object], input: Any, weight: Any = 1.0) -> object:
    return update(input, weight=weight)


class DictAdapter:
    """Gives each batch to all metrics of a dictionary, and computes a dictionary of their results."""

    def __init__(self, members: Mapping[str, Any], ctx: Context) -> None:
        self.members = {name: adapt(member, ctx) for name, member in members.items()}
        self.compute: Callable[[], Any] = self.compute_each
        if ctx.world_size > 1 and all(library_of(member) == "torcheval" for member in members.values()):
            from torcheval.metrics.toolkit import sync_and_compute_collection

            self.compute = partial(sync_and_compute_collection, dict(members), ctx.group)

    def reset(self) -> None:
        for member in self.members.values():
            member.reset()

    def update(self, *inputs: Any, **named: Any) -> None:
        for member in self.members.values():
            member.update(*inputs, **named)

    def compute_each(self) -> dict[str, Any]:
        return {name: member.compute() for name, member in self.members.items()}


def library_of(made: Any) -> str | None:
    """Return "ignite" or "torcheval" for their metrics. It reads module names, so it imports neither."""
    packages = {base.__module__.partition(".")[0] for base in type(made).__mro__}
    return next((name for name in ("ignite", "torcheval") if name in packages), None)


def adapt(made: Any, ctx: Context) -> Metric:
    """Wrap what an implementation returned, if it needs an adapter. torchmetrics' objects need none."""
    if isinstance(made, type):
        raise TypeError(f"the implementation gave the class {made.__name__}; return an instance of it")
    if library_of(made) == "ignite":
        return IgniteAdapter(made)
    if library_of(made) == "torcheval":
        return TorchevalAdapter(made, ctx)
    missing = [name for name in ("reset", "update", "compute") if not callable(getattr(made, name, None))]
    if missing and isinstance(made, Mapping) and made:
        return adapt_members(made, ctx)
    if missing:
        given = "None" if made is None else f"a {type(made).__name__}"
        raise TypeError(f"the implementation gave {given}, which lacks {', '.join(missing)}()")
    metric: Metric = made
    return metric


def adapt_members(members: Mapping[str, Any], ctx: Context) -> Metric:
    if all(library_of(member) == "ignite" for member in members.values()):
        from ignite.metrics import MetricsLambda

        # As one expression, so that a metric which several members share sees each batch once.
        names = list(members)
        together = MetricsLambda(lambda *values: dict(zip(names, values, strict=True)), *members.values())
        return IgniteAdapter(together)
    return DictAdapter(members, ctx)
