"""torcheval's PSNR without a `data_range`. Only its factory imports this, since the library is optional."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torcheval.metrics import PeakSignalNoiseRatio

from .implied_range import classify, in_implied_range
from .pickling import pickled_by_name


@pickled_by_name
class PsnrOfImpliedRange(PeakSignalNoiseRatio):  # type: ignore[misc]
    batches: Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__(1.0, device=device)
        self._add_state("batches", torch.zeros(3, dtype=torch.int64, device=device))

    def update(self, input: Tensor, target: Tensor) -> Any:
        super().update(input, target)
        self.batches = self.batches + classify(input, target)
        return self

    def merge_state(self, metrics: Iterable[Any]) -> Any:
        others = list(metrics)
        self.batches = sum((other.batches.to(self.device) for other in others), self.batches)
        return super().merge_state(others)

    def compute(self) -> Tensor:
        return in_implied_range(super().compute(), self.batches)
