"""Chooses the implementation behind a module: the fused kernel for its device, or else tensor code."""

from metricbench import Context, Unsupported

from .. import KERNELS, build
from ..metrics import METRICS
from ..placements.base import Accumulator
from ..placements.tensor import TensorMetric


def fastest(metric: str, ctx: Context) -> tuple[Accumulator, str]:
    """Return the accumulator, and the words that say which it is."""
    kernel = next((name for name, devices in KERNELS.items() if ctx.device.type in devices), None)
    try:
        if not METRICS[metric].fused:
            reason = "the metric keeps rows"
        elif kernel is None:
            reason = f"there is no kernel for {ctx.device.type}"
        else:
            return build(metric, kernel, ctx), f"{kernel} kernel"
    except (Unsupported, RuntimeError) as error:  # Such as a build that fails, or a driver that is missing.
        reason = f"kernel unavailable: {str(error).splitlines()[0].rstrip('.:')}"
    return TensorMetric(ctx, metric, ctx.device), f"tensor code ({reason})"
