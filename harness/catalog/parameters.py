"""Validates the parameters of the catalogue's metrics, such as `num_classes` and `k`."""

from numbers import Integral
from typing import Any

from ..errors import UsageError, suggest
from ..inputs.kind import Params

AVERAGES = ("macro", "micro", "weighted", "none")


def check_values(metric: str, params: Params) -> dict[str, Any]:
    """Return `params` as plain Python values, or raise `UsageError` for a bad one."""
    checked = dict(params)
    if "num_classes" in params:
        checked["num_classes"] = whole_number(metric, "num_classes", params["num_classes"], least=2)
    if "k" in params:
        checked["k"] = whole_number(metric, "k", params["k"], least=1)
        if checked["k"] > checked.get("num_classes", checked["k"]):
            raise UsageError(
                f"{metric}: k = {checked['k']} is more than num_classes = {checked['num_classes']}. "
                "Choose a smaller k, or more classes."
            )
    if "average" in params and not (isinstance(params["average"], str) and params["average"] in AVERAGES):
        average = params["average"]
        shown = f'"{average}"' if isinstance(average, str) else repr(average)
        raise UsageError(f"{metric}: average cannot be {shown}. {suggest(str(average), AVERAGES)}")
    return checked


def whole_number(metric: str, name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{metric}: {name} must be a whole number of at least {least}, not {value!r}")
    return int(value)
