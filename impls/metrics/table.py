"""The table of shipped metrics, and the function that adds one to it."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch

from .base import Statistic


class ShippedMetric(NamedTuple):
    statistic: Callable[..., Statistic]
    formula: Callable[..., Any]
    fused: bool
    factors: tuple[str, ...]
    higher_is_better: bool | None
    cpu_kernel: str | None

    def build(
        self, params: Mapping[str, Any], device: torch.device | str = "cpu"
    ) -> tuple[Statistic, Callable[..., Any]]:
        """Return the statistic for inputs on `device`, and the formula as a function of the merged state."""
        statistic = _bind(self.statistic, {**params, "device": torch.device(device)})()
        return statistic, _bind(self.formula, {**params, "statistic": statistic})


METRICS: dict[str, ShippedMetric] = {}


def register(
    name: str,
    statistic: Callable[..., Statistic],
    formula: Callable[..., Any],
    *,
    fused: bool = False,
    factors: tuple[str, ...] = (),
    higher_is_better: bool | None = True,
    cpu_kernel: str | None = None,
) -> None:
    """Ship the catalogue's metric `name`.

    `statistic` and `formula` each get the metric's parameters that they name. A statistic may also name
    the inputs' `device`, and a formula the `statistic`. `fused` adds `custom-cpu` and `custom-cuda`, which
    run the statistic's `kernel`. `factors` names other metrics, whose product the placements then use in
    place of the statistic and formula. `cpu_kernel` names the class, below impls/, of a `custom-cpu` that is
    no fused `update()`.
    """
    METRICS[name] = ShippedMetric(statistic, formula, fused, factors, higher_is_better, cpu_kernel)


def _bind(function: Callable[..., Any], offered: Mapping[str, Any]) -> Callable[..., Any]:
    wanted = {name: offered[name] for name in inspect.signature(function).parameters if name in offered}
    return partial(function, **wanted) if wanted else function
