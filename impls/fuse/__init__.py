"""`mb.fuse`, which moves the work of a torchmetrics object to a fused kernel and changes nothing else.

    iou = mb.fuse(torchmetrics.JaccardIndex("multiclass", num_classes=19))

A *rule* (rule.py; table.py lists them) does what one torchmetrics class's `update()` does. A kernel measures
a batch's *totals* (totals.py), and the rule turns those into changes of torchmetrics' own states. A *compute
rule* does what a class's `compute()` does with those states. What a rule is not sure of is *handed back* to
the original method. Before a rule is used, a *probe* (probe.py) compares it with the installed torchmetrics.
method.py chooses the rules, and metric.py and collection.py put them into the user's object.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from torch.nn import Module
from torchmetrics import Metric, MetricCollection
from torchmetrics.metric import CompositionalMetric
from torchmetrics.wrappers.abstract import WrapperMetric

import metricbench as mb

from .collection import FusedCollection
from .hooks import Hooks
from .metric import FusedMetric

_OBSTACLES = mb.Unsupported, AttributeError
"""The second is from a torchmetrics that has lost one of the private methods which fusing builds on."""


def fuse(subject: object, strict: bool) -> str:
    """Fuse every metric in `subject`, and return a text that says what became of each."""
    ready: list[FusedMetric | FusedCollection] = []
    lines, refusals = [], []
    for path, module in {id(module): (path, module) for path, module in _modules(subject, "")}.values():
        if isinstance(module, MetricCollection) and not Hooks.of(module):
            with suppress(*_OBSTACLES):  # Its members are fused all the same.
                ready.append(FusedCollection(module))
        if not isinstance(module, Metric) or isinstance(module, WrapperMetric | CompositionalMetric):
            continue
        name = f"{path} ({type(module).__name__})" if path else type(module).__name__
        try:
            fused = FusedMetric.of(module) or FusedMetric(module)
            fused.choose(probe_again=True)
            if fused.obstacle:
                raise mb.Unsupported(fused.obstacle)
        except _OBSTACLES as reason:
            refusals.append(f"{name}, because {reason}")
            lines.append(f"{name}: not fused, because {reason}")
            continue
        lines.append(f"{name}: {fused.description}")
        if not Hooks.of(module):
            ready.append(fused)
    if strict and refusals:
        raise mb.Unsupported(
            f"mb.fuse cannot fuse {'; nor '.join(refusals)}. "
            "Nothing was changed. Without strict=True, it fuses what it can and leaves the rest as it is."
        )
    if not lines:
        raise mb.Unsupported(
            f"mb.fuse found no torchmetrics object in a {type(subject).__name__}. "
            "Give it a metric, a collection, or a module that holds some."
        )
    fused_count = len(lines) - len(refusals)
    for one in ready if fused_count else ():
        one.attach()
    metrics = "1 metric" if len(lines) == 1 else f"{len(lines)} metrics"
    return "\n  ".join([f"mb.fuse found {metrics} and fused {fused_count}:", *lines])


def blank(kind: Any) -> Any:
    """Return an empty object of a class, which becomes fused when a pickle or a copy gives it its state."""
    made = object.__new__(kind)
    vars(made)["__setstate__"] = partial(load, made)
    return made


def load(made: Any, state: dict[str, Any]) -> None:
    """Give an empty object the state of a fused one. Where it cannot be fused, it works as a plain one."""
    vars(made).pop("__setstate__", None)
    made.__setstate__(state)
    with suppress(*_OBSTACLES):
        if isinstance(made, MetricCollection):
            FusedCollection(made).attach()
        else:
            fused = FusedMetric(made)
            fused.choose()
            fused.attach()


def _modules(subject: object, path: str) -> Iterator[tuple[str, Module]]:
    if isinstance(subject, Module):
        yield from subject.named_modules(prefix=path)
    elif isinstance(subject, Mapping | list | tuple):
        for key, one in subject.items() if isinstance(subject, Mapping) else enumerate(subject):
            yield from _modules(one, f"{path}[{key!r}]")
