"""The functions of metricbench that reproducers and recordings call. They rely on this path and signature."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .audit import saving
from .backends.nccl_rules import follow_nccl_rules, input_device
from .errors import UsageError
from .libraries.ignite import keep_ignite_off_xla
from .plugins.adapters import adapt
from .plugins.contract import Context, Metric
from .plugins.registry import find_implementation
from .plugins.sources import load_plugin

saving.confine_reproducer()


def build(
    ctx: Context, impl: tuple[str, str] | Callable[[Context], Any], plugin: str | None = None
) -> Metric:
    """Load `plugin`, and build `impl`: a factory, or the names of a metric and of its implementation."""
    keep_ignite_off_xla()
    if plugin:
        load_plugin(Path(plugin))
        if not callable(impl) and find_implementation(*impl).shipped:
            raise UsageError(
                f'{plugin} no longer registers "{impl[1]}" for {impl[0]}, so this reproducer would test the '
                "shipped implementation of that name."
            )
    return adapt((impl if callable(impl) else find_implementation(*impl).factory)(ctx), ctx)


def register_recorded(name: str, plugin: str, stem: str) -> None:
    """Register a metric and its batches from an audit's recording. Their files are beside `plugin`."""
    saving.register(name, Path(plugin).with_name(stem))


def build_recorded(ctx: Context, plugin: str, stem: str) -> Any:
    """Build a metric of an audit's recording, whose files are beside `plugin`."""
    return saving.load(Path(plugin).with_name(stem)).build(ctx)


def under_nccl_rules(device: torch.device) -> torch.device:
    """Make collectives refuse what NCCL refuses. Return the device for inputs: without a GPU, a fake one."""
    follow_nccl_rules(device.type)
    return input_device(device)
