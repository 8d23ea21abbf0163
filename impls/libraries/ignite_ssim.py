"""Adapts ignite's SSIM. It mirrors the images whatever `border` asks for, and a verdict says so."""

from typing import Any

import metricbench as mb

from ..metrics.images import are_bytes, is_given
from .pickling import pickled_by_name
from .variants import ignite_pair, state_device


@ignite_pair("ssim")
def ssim(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import SSIM

    data_range = ctx.params["data_range"]
    options: dict[str, Any] = {} if is_given(data_range) else {"output_transform": _bytes_to_range_1}
    return SSIM(float(data_range), device=state_device(ctx, on_device), **options)


@pickled_by_name
def _bytes_to_range_1(output: Any) -> Any:
    return tuple(one / 255 for one in output) if are_bytes(*output) else output
