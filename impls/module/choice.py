"""Chooses the implementation behind a module: the fused kernel for its device, or else tensor code."""

from metricbench import Context, Unsupported

from ..metrics import METRICS
from ..placements.base import Accumulator
from ..placements.tensor import TensorMetric


def fastest(metric: str, ctx: Context) -> tuple[Accumulator, str]:
    """Return the accumulator, and the words that say which it is."""
    try:
        if not METRICS[metric].fused:
            reason = "the metric keeps rows"
        elif ctx.device.type == "cpu":
            from ..kernels.cpu import CpuMetric

            return CpuMetric(ctx, metric), "custom-cpu kernel"
        elif ctx.device.type == "cuda":
            from ..kernels.gpu import GpuMetric

            return GpuMetric(ctx, metric), "custom-cuda kernel"
        else:
            reason = f"there is no kernel for {ctx.device.type}"
    except (Unsupported, RuntimeError) as error:  # Such as a build that fails, or a driver that is missing.
        reason = f"kernel unavailable: {str(error).splitlines()[0].rstrip('.:')}"
    return TensorMetric(ctx, metric, ctx.device), f"tensor code ({reason})"
