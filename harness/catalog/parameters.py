"""Validates the parameters of the catalogue's metrics, such as `num_classes` and `k`."""

from collections.abc import Callable, Sequence
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, get_args

from ..errors import UsageError, suggest
from ..inputs.kind import Params
from ..launch.resources import memory_bytes

Average = Literal["macro", "micro", "weighted", "none"]
BORDERS = ("valid", "reflect")
_MOST_BINS = 1 << 20


class DefaultRange(float):
    """The `data_range` where the user gives none. It is 1, but uint8 images then have a range of 255."""

    given = False


def check_values(metric: str, params: Params, *, binary_labels: bool = False) -> dict[str, Any]:
    """Return `params` as plain Python values, or raise `UsageError` for a bad one."""
    checked = dict(params)
    for name in params.keys() & {"num_classes", "num_labels"}:
        checked[name] = whole_number(metric, name, params[name], least=2)
    if metric == "confusion_matrix":
        _check_room_for_matrix(checked["num_classes"])
    for name in params.keys() & {"bins", "thresholds"}:
        least = 1 if name == "bins" else 2
        checked[name] = whole_number(metric, name, params[name], least=least, most=_MOST_BINS)
    if params.get("ignore_index") is not None:
        label = whole_number(metric, "ignore_index", params["ignore_index"], least=-(2**31), most=2**31 - 1)
        if binary_labels and label in (0, 1):
            raise UsageError(
                f"{metric}: ignore_index cannot be {label}. The labels are 0 and 1, "
                "so ignoring one of them would leave only one label."
            )
        checked["ignore_index"] = label
    if "threshold" in params:
        checked["threshold"] = _real(
            metric, "threshold", params, "from 0 to 1", lambda value: 0 <= value <= 1
        )
    if "data_range" in params and not isinstance(params["data_range"], DefaultRange):
        checked["data_range"] = _real(metric, "data_range", params, "above 0", lambda value: 0 < value < inf)
    if "k" in params:
        checked["k"] = whole_number(metric, "k", params["k"], least=1)
        if checked["k"] > checked.get("num_classes", checked["k"]):
            raise UsageError(
                f"{metric}: k = {checked['k']} is more than num_classes = {checked['num_classes']}. "
                "Choose a smaller k, or more classes."
            )
    for name, choices in (("average", averages_of(metric)), ("border", (*BORDERS, "either"))):
        if name in params:
            _check_choice(metric, name, params[name], choices)
    return checked


def averages_of(metric: str) -> list[Average]:
    return [one for one in get_args(Average) if (metric, one) != ("multiclass_roc_auc", "micro")]


def whole_number(metric: str, name: str, value: Any, *, least: int, most: float = inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == inf else f"from {least} to {most}"
        raise UsageError(f"{metric}: {name} must be a whole number {span}, not {value!r}")
    return int(value)


def _check_choice(metric: str, name: str, value: Any, choices: Sequence[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        shown = f'"{value}"' if isinstance(value, str) else repr(value)
        raise UsageError(f"{metric}: {name} cannot be {shown}. {suggest(str(value), choices)}")


def _check_room_for_matrix(classes: int) -> None:
    size, memory = 8 * classes**2, memory_bytes()
    if 2 * size > memory:
        raise UsageError(
            f"confusion_matrix: a matrix of {classes:,} classes takes {size / 2**30:,.1f} GiB, and compute() "
            f"needs as much again, but this machine has {memory / 2**30:,.1f} GiB. Use fewer classes, or "
            'use precision and recall with average="none", which keep no matrix.'
        )


def _real(metric: str, name: str, params: Params, span: str, valid: Callable[[float], bool]) -> float:
    value = params[name]
    if isinstance(value, bool) or not isinstance(value, Real) or not valid(float(value)):
        raise UsageError(f"{metric}: {name} must be a number {span}, not {value!r}")
    return float(value)
