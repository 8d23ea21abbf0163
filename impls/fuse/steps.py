"""Does the bookkeeping of torchmetrics' `update()`, `compute()` and `forward()` around a rule.

Attributes are written straight to `__dict__`, since `nn.Module.__setattr__` takes longer than a kernel does.
"""

from operator import methodcaller
from typing import Any

import torch
from torch import Tensor
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torchmetrics import Metric
from torchmetrics.utilities.data import _squeeze_if_scalar, apply_to_collection, dim_zero_sum  # type: ignore[attr-defined]

from .rule import Attributes, ComputeRule, Rule

_clone = methodcaller("clone")
_WRAPPED_COMPUTE = Metric._wrap_compute(None, print).__code__  # type: ignore[arg-type]


def add_batch(rule: Rule, attributes: Attributes, preds: Any, target: Any) -> bool:
    """Do all that `update()` would. Return False, with nothing changed, to hand the batch back to it."""
    if is_tracing():
        return False
    if rule.shortcut:
        held = attributes.get
        if sums := rule.shortcut(preds, target, held("tp"), held("fp"), held("tn"), held("fn")):
            attributes["tp"], attributes["fp"], attributes["tn"], attributes["fn"] = sums
            attributes["_computed"] = None
            attributes["_update_count"] += 1
            return True
    try:
        changes = rule.changes(attributes, preds, target)
    except Exception:  # Whatever is wrong with the batch or the states, torchmetrics says it in its own way.
        return False
    if changes is None:
        return False
    attributes["_computed"] = None
    attributes["_update_count"] += 1
    if rule.in_place:
        for name, increment in changes.items():
            attributes[name] += increment
    else:
        attributes.update(changes)
    return True


def compute_value(rule: ComputeRule, attributes: Attributes) -> Any:
    """Return what the body of `compute()` would, or None to hand the states back to it."""
    try:
        return rule.compute(attributes)
    except Exception:  # As for a batch. A warning that the user has made an error comes again too.
        return None


def can_forward(attributes: Attributes) -> bool:
    """Tell whether all states are plain tensors, which is what `forward_batch` needs."""
    return all(isinstance(attributes.get(name), Tensor) for name in attributes["_defaults"])


def forward_batch(metric: Metric, /, *args: Any, **kwargs: Any) -> Any:
    """Do what `Metric._forward_reduce_state_update` does, but set the states aside and do not copy them."""
    attributes = metric.__dict__
    before = {name: attributes[name] for name in attributes["_defaults"]}
    updates, on_cpu = attributes["_update_count"], attributes["compute_on_cpu"]
    for name, default in attributes["_defaults"].items():
        fresh, device = default.detach() if default.requires_grad else default, before[name].device
        attributes[name] = fresh.clone() if fresh.device == device else fresh.to(device)
    attributes.update(_update_count=0, _forward_cache=None, _computed=None, _cache=None, _is_synced=False)
    attributes.update(_to_sync=metric.dist_sync_on_step, _should_unsync=False)
    attributes.update(compute_on_cpu=False, _enable_grad=True)

    metric.update(*args, **kwargs)
    compute: Any = metric.compute
    if getattr(compute, "__code__", None) is _WRAPPED_COMPUTE and not attributes["_to_sync"]:
        # Within forward(), this is all that torchmetrics' wrapper of compute() does.
        value = apply_to_collection(_squeeze_if_scalar(compute.__wrapped__()), Tensor, _clone)
    else:
        value = compute()

    attributes["_update_count"] = updates + 1
    with torch.no_grad():
        if all(reduce is dim_zero_sum for reduce in attributes["_reductions"].values()):
            for name, state in before.items():
                attributes[name] = state + attributes[name]
        else:
            metric._reduce_states(before)
    attributes.update(_is_synced=False, _should_unsync=True, _to_sync=metric.sync_on_compute, _computed=None)
    attributes.update(compute_on_cpu=on_cpu, _enable_grad=False)
    return value
