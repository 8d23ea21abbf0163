"""The one function of metricbench that reproducers call. Saved scripts rely on its path and arguments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .plugins.adapters import adapt
from .plugins.contract import Context, Metric
from .plugins.registry import find_implementation
from .plugins.sources import load_plugin


def build(
    ctx: Context, impl: tuple[str, str] | Callable[[Context], Any], plugin: str | None = None
) -> Metric:
    """Load `plugin`, and build `impl`: a factory, or the names of a metric and of its implementation."""
    if plugin:
        load_plugin(Path(plugin))
    return adapt((impl if callable(impl) else find_implementation(*impl).factory)(ctx), ctx)
