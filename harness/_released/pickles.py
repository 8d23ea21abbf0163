"""Loads the metrics that released commits pickled.

Such a pickle makes a blank object of a private class, and gives its attributes to `__setstate__`. Today's
pickles build a whole metric first, so an object that has attributes already comes from one of those.
"""

from collections.abc import Callable, Container
from typing import Any

import torch

from ..plugins.contract import Context

Attributes = dict[str, Any]
SetState = Callable[[Any, Attributes], None]


class Placeholder:
    """Stands in, with its pickled attributes, for a part that a metric builds anew when it is loaded."""

    merge = CLASSES = PAIRS = PROBABILITIES = None  # Pickles look these up on such parts.

    def __init__(self, *arguments: object) -> None: ...


def __getattr__(name: str) -> Any:
    """Return the class of `mb.module` that has this name."""
    if not name.startswith("_"):
        from ..impls.module.metric import CLASSES

        for kind in CLASSES.values():
            if kind.__name__ == name:
                return kind
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load_accumulator(set_state: SetState, metric: Any, attributes: Attributes) -> None:
    if not vars(metric):
        attributes = _without_parts(attributes) if "statistic" in attributes else attributes
        metric.ctx, metric.metric = attributes["ctx"], attributes["metric"]
        metric._load(*attributes["state"])
    set_state(metric, _without(attributes, metric._not_pickled))


def _without_parts(attributes: Attributes) -> Attributes:
    """Convert a metric of a8a7404, which holds every part of the object, to what 34d0bd2 pickled."""
    values = attributes["state"].copy_values()
    values["rows"].fill_(attributes.get("_rows", values["rows"]))
    # `python-float` has its values in `_cells`, and its tensors may be out of date.
    for name, cell in zip(attributes["statistic"].measured, attributes.get("_cells", ()), strict=False):
        if isinstance(cell.value, dict):
            values[name].view(-1)[list(cell.value)] = values[name].new_tensor(list(cell.value.values()))
        else:
            values[name] = torch.tensor(cell.value, dtype=getattr(cell, "dtype", values[name].dtype))
    kept = _without(attributes, {"kernel", "_folds", "_cells"})
    return kept | {"state": (values, attributes["state"].device)}


def load_product(set_state: SetState, product: Any, attributes: Attributes) -> None:
    if not vars(product):
        product.__init__(attributes["factors"])
    set_state(product, _without(attributes, product._not_pickled))


def load_module(set_state: SetState, module: Any, attributes: Attributes) -> None:
    if not vars(module):
        values = _without(attributes["_values"], {"statistic"})
        group, params = attributes["process_group"], attributes["params"]
        module._load(Context(device=values["rows"].device, group=group, params=params), values)
        persistent = {name: attributes["_persistent"].get(name, False) for name in module._persistent}
        attributes = _without(attributes, {"_values", "params", *module._not_pickled})
        attributes["_persistent"] = persistent
    set_state(module, attributes)


def load_local_state(_: None, state: Any, attributes: Attributes) -> None:
    vars(state).update(attributes)
    # Pickle separates views from their block, and torch.multiprocessing shares a block among processes.
    for block in state.storage.blocks:
        block.data.data = block.data.clone()
        for name, view in block.views().items():
            state.views[name].data = view


def load_synchronizer(_: None, synchronizer: Any, attributes: Attributes) -> None:
    synchronizer.__init__(attributes["_ctx"], attributes["_storage"])


def _without(attributes: Attributes, names: Container[str]) -> Attributes:
    return {name: value for name, value in attributes.items() if name not in names}
