"""Gives library metrics the three methods of the contract. Reproducers embed this code."""

from typing import Any

from .contract import Context, Metric


class IgniteAdapter:
    """ignite takes a batch as one tuple."""

    def __init__(self, metric: Any) -> None:
        self.metric = metric
        self.reset = metric.reset
        self.compute = metric.compute

    def update(self, *inputs: Any) -> None:
        self.metric.update(inputs if len(inputs) > 1 else inputs[0])


class TorchevalAdapter:
    """torcheval's own `compute()` is local; its toolkit does the merging."""

    def __init__(self, metric: Any, ctx: Context) -> None:
        from torcheval.metrics.toolkit import sync_and_compute

        self.metric = metric
        self.reset = metric.reset
        self.update = metric.update
        self.compute = (lambda: sync_and_compute(metric, ctx.group)) if ctx.world_size > 1 else metric.compute


def adapt(made: Any, ctx: Context) -> Metric:
    libraries = {base.__module__.partition(".")[0] for base in type(made).__mro__}
    if "ignite" in libraries:
        return IgniteAdapter(made)
    if "torcheval" in libraries:
        return TorchevalAdapter(made, ctx)
    if missing := [
        name for name in ("reset", "update", "compute") if not callable(getattr(made, name, None))
    ]:
        raise TypeError(
            f"the implementation gave a {type(made).__name__}, which lacks {', '.join(missing)}()"
        )
    metric: Metric = made
    return metric
