"""Reads the shipped metrics that commit a8a7404 pickled, which hold every part of the object."""

from typing import Any

import torch


def upgrade(attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert such a metric's attributes to those that `Accumulator.__getstate__` returns."""
    values = attributes["state"].copy_values()
    values["rows"].fill_(attributes.get("_rows", values["rows"]))
    # `python-float` has its values in `_cells`, and its tensors may be out of date.
    for name, cell in zip(attributes["statistic"].measured, attributes.get("_cells", ()), strict=False):
        if isinstance(cell.value, dict):
            values[name].view(-1)[list(cell.value)] = values[name].new_tensor(list(cell.value.values()))
        else:
            values[name] = torch.tensor(cell.value, dtype=getattr(cell, "dtype", values[name].dtype))
    kept = {name: value for name, value in attributes.items() if name not in ("kernel", "_folds", "_cells")}
    return kept | {"state": (values, attributes["state"].device)}
