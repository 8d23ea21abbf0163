"""Keeps a metric's parameters readable as attributes, and refuses to change them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from metricbench import Context, UsageError

_TORCHMETRICS_NAMES = {"top_k": "k", "n_bins": "bins"}


class FixedSettings:
    """The states and kernels are built for the settings, and the rows so far were counted with them."""

    def _fix_settings(self, settings: Mapping[str, Any]) -> None:
        vars(self).update(settings, _settings=dict(settings))

    def __setattr__(self, name: str, value: Any) -> None:
        setting, settings = _TORCHMETRICS_NAMES.get(name, name), vars(self).get("_settings", {})
        if setting not in settings:
            super().__setattr__(name, value)
        elif type(value) is not type(settings[setting]) or value != settings[setting]:
            raise UsageError(
                f"{setting} is {settings[setting]!r}, and cannot be changed once the metric is made. "
                f"Create another metric with {setting}={value!r}."
            )


def as_given(ctx: Context) -> Context:
    """Leave out any default that means something else when it is given, as `data_range` of 1 does."""
    return replace(ctx, params={name: one for name, one in ctx.params.items() if getattr(one, "given", True)})
