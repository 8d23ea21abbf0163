"""What callers do to a metric besides updating it. Reproducers embed these, so they use torch alone.

Each takes the metric and a function that builds a new one, and returns the metric to go on with. It raises
`NotApplicable` if the object does not offer the operation.
"""

import copy
import io
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .input_modes import NotApplicable

Create = Callable[[], Any]


def checkpoint(metric: Any, create: Create) -> Any:
    """Save `state_dict()` to a file, and load that into a new instance."""
    if not (hasattr(metric, "state_dict") and hasattr(metric, "load_state_dict")):
        raise NotApplicable("it has no state_dict()")
    restored = create()
    for one in (metric, restored):  # torchmetrics leaves its states out unless it is told otherwise.
        for part in one.modules() if isinstance(one, nn.Module) else ():
            if callable(persistent := getattr(part, "persistent", None)):
                persistent(True)
    if not (state := metric.state_dict()):
        raise NotApplicable("its state_dict() is empty")
    torch.save(state, file := io.BytesIO())
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    return restored


def deep_copy(metric: Any, create: Create) -> Any:
    try:
        return copy.deepcopy(metric)
    except (TypeError, pickle.PicklingError) as error:
        raise NotApplicable(f"it cannot be copied: {error}") from error


def pickled(metric: Any, create: Create) -> Any:
    try:
        data = pickle.dumps(metric)
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise NotApplicable(f"it cannot be pickled: {error}") from error
    return pickle.loads(data)


def cast_to_float16(metric: Any, create: Create) -> Any:
    parent_of(metric).half()
    return metric


def cast_to_bfloat16(metric: Any, create: Create) -> Any:
    parent_of(metric).to(torch.bfloat16)
    return metric


def parent_of(metric: Any) -> nn.Module:
    """Make the metric part of a model. One with parameters holds a network, which a cast is meant for."""
    if not isinstance(metric, nn.Module) or list(metric.parameters()):
        raise NotApplicable("it is no module, or has parameters")
    return nn.ModuleList([metric])


def failed_compute(metric: Any, create: Create) -> Any:
    """Call `compute()` too early, and go on after the exception."""
    try:
        metric.compute()
    except Exception:
        return metric
    raise NotApplicable("compute() raised nothing")
