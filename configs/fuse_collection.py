"""torchmetrics' collection of accuracy, precision, recall and F1 on batches of 512 x 10, plain and fused."""

import torch
from torch import Tensor
from torchmetrics import Accuracy, F1Score, MetricCollection, Precision, Recall

import metricbench as mb

ROWS, CLASSES = 512, 10


@mb.batches("four_scores")
def batches() -> list[tuple[Tensor, Tensor]]:
    return [(torch.randn(ROWS, CLASSES), torch.randint(CLASSES, (ROWS,))) for _ in range(50)]


@mb.implementation("four_scores", name="torchmetrics")
def plain(ctx: mb.Context) -> MetricCollection:
    macro = [
        kind("multiclass", num_classes=CLASSES, average="macro") for kind in (Precision, Recall, F1Score)
    ]
    return MetricCollection([Accuracy("multiclass", num_classes=CLASSES), *macro]).to(ctx.device)


@mb.implementation("four_scores", name="torchmetrics-fused")
def fused(ctx: mb.Context) -> MetricCollection:
    return mb.fuse(plain(ctx), strict=True)
