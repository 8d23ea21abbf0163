"""Checks that the installed torchmetrics still behaves as a rule expects, by running both on a few batches.

It works on small stand-ins of the user's metric, which is never touched. They are made without `__init__`, so
that `metricbench audit` does not take them for the script's own metrics.
"""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

import metricbench as mb

from .rule import Attributes, Rule
from .steps import add_batch, forward_batch

_CLASSES = 5
_THRESHOLDS = (0.5, 0.125, 0.5, 0.9, 0.0, 1.0)
_PLAIN = (bool, int, float, str, type(None))
_NARROWED: dict[tuple[object, ...], bool] = {}
"""Has each probe that has passed, and whether the rule had to be narrowed for that."""


def probe(metric: Metric, owner: type[Metric], rule: Rule, *, again: bool) -> None:
    """Raise `Unsupported` unless the rule does what `owner.update` does with this metric's settings.

    Without `again`, an earlier pass with the same settings is enough.
    """
    attributes = _small_attributes(metric, rule.device)
    settings = (attributes.get(name) for name in rule.settings)
    key = (
        owner,
        rule.description,
        rule.device,
        *(one if type(one) in _PLAIN else type(one) for one in settings),
    )
    if again or key not in _NARROWED:
        _NARROWED.pop(key, None)
        small = type(rule)(_stand_in(owner, attributes), rule.device)
        attributes["_defaults"] = {
            name: one.to(rule.device) for name, one in _defaults(metric, small).items()
        }
        difference = _difference(owner, attributes, small)
        narrowed = bool(difference) and small.narrow()
        if narrowed:
            difference = _difference(owner, attributes, small)
        if difference:
            raise mb.Unsupported(
                f"this torchmetrics' {owner.__name__} does not update as the kernel does: {difference}"
            )
        _NARROWED[key] = narrowed
    if _NARROWED[key]:
        rule.narrow()


def _small_attributes(metric: Metric, device: torch.device) -> Attributes:
    """Copy a metric's attributes, with few classes and thresholds, and without the methods that it holds."""
    attributes = {name: one for name, one in vars(metric).items() if not hasattr(Metric, name)}
    attributes.update(_device=device, _is_synced=False, _cache=None, _computed=None, _forward_cache=None)
    attributes.update(_enable_grad=False, _should_unsync=True, _update_count=0, dist_sync_on_step=False)
    attributes["distributed_available_fn"] = None
    for name in ("num_classes", "num_labels"):
        if (classes := attributes.get(name)) is not None and classes > _CLASSES:
            attributes[name] = _CLASSES
            if name == "num_classes" and attributes.get("ignore_index") in range(_CLASSES, classes):
                attributes["ignore_index"] = 1
            if "top_k" in attributes:
                attributes["top_k"] = min(attributes["top_k"], _CLASSES - 2)
    if "thresholds" in attributes["_buffers"]:
        thresholds = torch.tensor(_THRESHOLDS, dtype=torch.float32, device=device)
        attributes["_buffers"] = {**attributes["_buffers"], "thresholds": thresholds}
    return attributes


def _defaults(metric: Metric, rule: Rule) -> dict[str, Tensor]:
    """Return the states' first values, in types that a cast of the metric has not narrowed."""
    defaults: dict[str, Any] = {**metric._defaults, **rule.blank_states()}
    return {name: one.float() if one.is_floating_point() else one for name, one in defaults.items()}


def _stand_in(owner: type[Metric], attributes: Attributes) -> Any:
    made = object.__new__(owner)
    vars(made).update(attributes)
    return made


def _difference(owner: type[Metric], attributes: Attributes, rule: Rule) -> str | None:
    """Give a plain and a fused stand-in the same batches, the last by `forward()`. Name what differs."""
    plain, fused = _stand_in(owner, attributes), _stand_in(owner, attributes)
    for one in (plain, fused):
        vars(one).update({name: default.clone() for name, default in attributes["_defaults"].items()})
        vars(one)["compute"] = one._wrap_compute(partial(_snapshot, one))
        vars(one)["reset"] = MethodType(inspect.unwrap(Metric.reset), one)

    def fused_update(preds: Tensor, target: Tensor) -> None:
        if not add_batch(rule, vars(fused), preds, target):
            raise RuntimeError("the kernel refused an ordinary batch")

    vars(plain)["update"] = plain._wrap_update(MethodType(owner.update, plain))
    vars(fused)["update"] = fused_update
    *batches, last = rule.examples(torch.Generator("cpu").manual_seed(0))
    calls: list[tuple[Callable[..., Any], Callable[..., Any], tuple[Tensor, Tensor]]]
    calls = [(plain.update, fused.update, batch) for batch in batches]
    calls.append((plain._forward_reduce_state_update, partial(forward_batch, fused), last))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for expected, found, batch in calls:
            inputs = [one.to(rule.device) for one in batch]
            vars(plain)["_computed"] = vars(fused)["_computed"] = "stale"
            try:
                results = expected(*inputs) or {}, found(*inputs) or {}
            except Exception as error:
                return f"{type(error).__name__}: {error}"
            if name := _differing(*results) or _differing(_snapshot(plain), _snapshot(fused)):
                return f"its {name} differs"
    own = [one for one in warned if "torchmetrics" in one.filename or one.filename == __file__]
    return f"it warns: {own[0].message}" if own else None


def _snapshot(metric: Metric) -> Attributes:
    """Return the states and the bookkeeping."""
    held = vars(metric).items()
    return {
        name: one.clone() if isinstance(one, Tensor) else one
        for name, one in held
        if isinstance(one, (*_PLAIN, Tensor))
    }


def _differing(expected: Attributes, found: Attributes) -> str | None:
    return next(
        (name for name in {**expected, **found} if not _same(expected.get(name), found.get(name))), None
    )


def _same(expected: Any, found: Any) -> bool:
    if expected is found:
        return True
    if not (isinstance(expected, Tensor) and isinstance(found, Tensor)):
        return type(expected) is type(found) and expected == found
    if (expected.dtype, expected.shape) != (found.dtype, found.shape):
        return False
    if expected.is_floating_point():
        return torch.allclose(expected, found, rtol=1e-5, atol=1e-6, equal_nan=True)
    return torch.equal(expected, found)
