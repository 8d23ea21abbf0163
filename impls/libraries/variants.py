"""Decorators that register a library's factory. A `_pair` also registers its variant, with one option set."""

from collections.abc import Callable
from functools import partial
from typing import Any

import metricbench as mb

Factory = Callable[..., Any]


def _pair(plain: Factory, variant: Factory, metric: str, **option: bool) -> Callable[[Factory], Factory]:
    def register(factory: Factory) -> Factory:
        plain(metric)(factory)
        variant(metric)(partial(factory, **option))
        return factory

    return register


def state_device(ctx: mb.Context, on_device: bool) -> Any:
    """Return where ignite should keep its state. Its own default is the CPU, wherever the inputs are."""
    if on_device and ctx.device.type == "xla":
        raise mb.Unsupported("ignite refuses to keep a metric's state on an XLA device")
    return ctx.device if on_device else "cpu"


def refuse_ignoring(ctx: mb.Context) -> None:
    if ctx.params.get("ignore_index") is not None:
        raise mb.Unsupported("the library's class has no ignore_index")


def refuse_other_averages(ctx: mb.Context, *averages: str) -> None:
    if ctx.params["average"] not in averages:
        raise mb.Unsupported(f'the library\'s class has no average "{ctx.params["average"]}"')


def ignores_a_class(ctx: mb.Context) -> bool:
    return ctx.params.get("ignore_index") in range(ctx.params["num_classes"])


ignite = partial(mb.implementation, name="ignite")  # It takes no process group.
_ignite_device = partial(ignite, name="ignite-device", devices=("cuda", "xla"), variant_of="ignite")
ignite_pair = partial(_pair, ignite, _ignite_device, on_device=True)

TORCHMETRICS: dict[str, Factory] = {}
"""The factory of `torchmetrics` for each metric, on which `torchmetrics-fused` builds."""


def torchmetrics(metric: str) -> Callable[[Factory], Factory]:
    def register(factory: Factory) -> Factory:
        TORCHMETRICS[metric] = factory
        return mb.implementation(metric, name="torchmetrics", subgroups=True)(factory)

    return register


_novalidate = partial(
    mb.implementation, name="torchmetrics-novalidate", subgroups=True, variant_of="torchmetrics"
)
torchmetrics_pair = partial(_pair, torchmetrics, _novalidate, validate=False)
