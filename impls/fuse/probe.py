"""Checks that the installed torchmetrics still behaves as a rule expects, by running both on a few batches.

It works on small stand-ins of the user's metric, which is never touched. They are made without `__init__`, so
that `metricbench audit` does not take them for the script's own metrics.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.data import apply_to_collection  # type: ignore[attr-defined]

import metricbench as mb

from .rule import Attributes, ComputeRule, Rule
from .steps import add_batch, can_forward, forward_batch

_CLASSES = 5
_THRESHOLDS = (0.5, 0.125, 0.5, 0.9, 0.0, 1.0)
_PLAIN = (bool, int, float, str, type(None))
_NARROWED: dict[tuple[object, ...], bool] = {}
"""Has each probe that has passed, and whether the rule had to be narrowed for that."""


def probe(metric: Metric, owner: type[Metric], rule: Rule | ComputeRule, *, again: bool) -> None:
    """Raise `Unsupported` unless the rule does what the owner's method does with this metric's settings.

    Without `again`, an earlier pass with the same settings is enough.
    """
    attributes = _small_attributes(metric, rule.device)
    key = (owner, type(rule), rule.description, rule.device, _key([*map(attributes.get, rule.settings)]))
    if again or key not in _NARROWED:
        _NARROWED.pop(key, None)
        small = type(rule)(_stand_in(owner, attributes), rule.device)
        attributes["_defaults"] = _to_device(_defaults(metric, small), rule.device)
        if isinstance(small, ComputeRule):
            verb, narrowed, difference = "compute", False, _compute_difference(owner, attributes, small)
        else:
            verb, difference = "update", _update_difference(owner, attributes, small)
            if narrowed := bool(difference) and small.narrow():
                difference = _update_difference(owner, attributes, small)
        if difference:
            raise mb.Unsupported(
                f"the installed torchmetrics' {owner.__name__} does not {verb} as the kernel does. On a few "
                f"test batches, {difference}"
            )
        _NARROWED[key] = narrowed
    if _NARROWED[key] and isinstance(rule, Rule):
        rule.narrow()


def _key(setting: object) -> object:
    if isinstance(setting, list | tuple):
        return tuple(map(_key, setting))
    return setting if type(setting) in _PLAIN else type(setting)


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


def _defaults(metric: Metric, rule: Rule | ComputeRule) -> Any:
    """Return the states' first values, in types that a cast of the metric has not narrowed."""
    defaults = {**metric._defaults, **(rule.blank_states() if isinstance(rule, Rule) else {})}
    return apply_to_collection(defaults, Tensor, lambda one: one.float() if one.is_floating_point() else one)


def _to_device(tree: Any, device: torch.device) -> Any:
    return apply_to_collection(tree, Tensor, lambda one: one.to(device))


def _stand_in(owner: type[Metric], attributes: Attributes) -> Any:
    made = object.__new__(owner)
    vars(made).update(attributes)
    return made


def _new_stand_in(owner: type[Metric], attributes: Attributes) -> Any:
    """Make a stand-in that has seen no batch, and has torchmetrics' own `update()`."""
    made = _stand_in(owner, attributes | _copied(attributes["_defaults"]))
    vars(made)["update"] = made._wrap_update(MethodType(owner.update, made))
    return made


def _update_difference(owner: type[Metric], attributes: Attributes, rule: Rule) -> str | None:
    """Give a plain and a fused stand-in the same batches, the last by `forward()`. Name what differs."""
    plain, fused = _new_stand_in(owner, attributes), _new_stand_in(owner, attributes)
    for one in (plain, fused):
        vars(one)["compute"] = one._wrap_compute(partial(_snapshot, one))
        vars(one)["reset"] = MethodType(inspect.unwrap(Metric.reset), one)

    def fused_update(preds: Any, target: Any) -> None:
        if not add_batch(rule, vars(fused), preds, target):
            raise RuntimeError("the kernel refused an ordinary batch")

    vars(fused)["update"] = fused_update
    forward = forward_batch if can_forward(vars(fused)) else owner._forward_reduce_state_update
    *batches, last = rule.examples(torch.Generator("cpu").manual_seed(0))
    calls: list[tuple[Callable[..., Any], Callable[..., Any], tuple[Any, Any]]]
    calls = [(plain.update, fused.update, batch) for batch in batches]
    calls.append((plain._forward_reduce_state_update, partial(forward, fused), last))
    with _warnings() as warned:
        for expected, found, batch in calls:
            inputs = _to_device(batch, rule.device)
            vars(plain)["_computed"] = vars(fused)["_computed"] = "stale"
            try:
                results = expected(*inputs) or {}, found(*inputs) or {}
            except Exception as error:
                return f"one of the two raised {type(error).__name__}: {error}"
            if name := _differing(*results) or _differing(_snapshot(plain), _snapshot(fused)):
                return f"its {name} differs"
    own = [one for one in warned if "torchmetrics" in one.filename or one.filename == __file__]
    return f"it gives the warning: {own[0].message}" if own else None


def _compute_difference(owner: type[Metric], attributes: Attributes, rule: ComputeRule) -> str | None:
    """Have torchmetrics and the rule compute a value from the same states. Name what differs."""
    if "ignore_index" in attributes and "ignore_index" not in rule.settings:
        attributes = attributes | {"ignore_index": None}  # `update()` would drop rows of the examples.
    for batches in rule.examples(torch.Generator("cpu").manual_seed(0)):
        plain = _new_stand_in(owner, attributes)
        try:
            with _warnings():
                for batch in batches:
                    plain.update(*_to_device(batch, rule.device))
            with _warnings() as rule_warned:
                found = rule.compute(vars(plain))
            with _warnings() as plain_warned:
                expected = owner.compute(plain)
        except Exception as error:
            return f"one of the two raised {type(error).__name__}: {error}"
        if not _same(expected, found, rtol=0, atol=rule.rounding):
            return "its value differs"
        if _for_users(rule_warned) != _for_users(plain_warned):
            return "its warnings differ"
    return None


@contextmanager
def _warnings() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        yield warned


def _for_users(warned: list[warnings.WarningMessage]) -> list[str]:
    """Leave out what libraries tell each other, such as deprecations."""
    return [str(one.message) for one in warned if one.category is UserWarning]


def _snapshot(metric: Metric) -> Attributes:
    """Return the states and the bookkeeping."""
    held = vars(metric).items()
    return _copied(
        {name: one for name, one in held if isinstance(one, (*_PLAIN, Tensor)) or name in metric._defaults}
    )


def _copied(attributes: Attributes) -> Attributes:
    def copied(one: Any) -> Any:
        if isinstance(one, list):
            return list(map(copied, one))
        return one.clone() if isinstance(one, Tensor) else one

    return {name: copied(one) for name, one in attributes.items()}


def _differing(expected: Attributes, found: Attributes) -> str | None:
    return next(
        (name for name in {**expected, **found} if not _same(expected.get(name), found.get(name))), None
    )


def _same(expected: Any, found: Any, rtol: float = 1e-5, atol: float = 1e-6) -> bool:
    if expected is found:
        return True
    if isinstance(expected, Tensor) and isinstance(found, Tensor):
        if (expected.dtype, expected.shape, expected.device) != (found.dtype, found.shape, found.device):
            return False
        if expected.is_floating_point():
            return torch.allclose(expected, found, rtol=rtol, atol=atol, equal_nan=True)
        return torch.equal(expected, found)
    if type(expected) is not type(found):
        return False
    if isinstance(expected, dict):
        return _same(list(expected.items()), list(found.items()), rtol, atol)
    if isinstance(expected, list | tuple):
        pairs = zip(expected, found, strict=False)
        return len(expected) == len(found) and all(_same(*pair, rtol, atol) for pair in pairs)
    return bool(expected == found)
