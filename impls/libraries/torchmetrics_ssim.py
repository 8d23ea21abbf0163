"""Adapts torchmetrics' SSIM. It mirrors the images whatever `border` asks for, and a verdict says so."""

from typing import Any

import metricbench as mb

from .variants import torchmetrics


@torchmetrics("ssim")
def ssim(ctx: mb.Context) -> Any:
    """Its default range is the spread of each batch, which is another metric. It takes no uint8 images."""
    from torchmetrics.image import StructuralSimilarityIndexMeasure

    data_range = float(ctx.params["data_range"])
    return StructuralSimilarityIndexMeasure(data_range=data_range, process_group=ctx.group).to(ctx.device)
