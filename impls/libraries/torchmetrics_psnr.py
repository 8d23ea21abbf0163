"""torchmetrics' PSNR without a `data_range`. Only its factory imports this, since it loads the library."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics.image import PeakSignalNoiseRatio

from .implied_range import classify, in_implied_range
from .pickling import pickled_by_name


@pickled_by_name
class PsnrOfImpliedRange(PeakSignalNoiseRatio):
    batches: Tensor

    def __init__(self, process_group: Any) -> None:
        super().__init__(1.0, process_group=process_group)
        self.add_state("batches", torch.zeros(3, dtype=torch.int64), "sum")

    def update(self, preds: Tensor, target: Tensor) -> None:
        super().update(preds, target)
        self.batches += classify(preds, target)

    def compute(self) -> Tensor:
        return in_implied_range(super().compute(), self.batches)
