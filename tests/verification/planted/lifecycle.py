"""Faults between update, compute and reset."""

from typing import ClassVar

import torch
import torch.distributed as dist
from bases import Accuracy, Matrix, Sums, planted


@planted("mse")
class CachesForEver(Sums):
    value = None

    def compute(self):
        if self.value is None:
            self.value = super().compute()
        return self.value


@planted("mse")
class CachesOnEachRank(CachesForEver):
    def update(self, *batch):
        self.value = None
        super().update(*batch)


@planted("mse")
class ResetsHalf(Sums):
    def reset(self):
        rows = self.sums[1] if hasattr(self, "sums") else 0
        super().reset()
        self.sums[1] = rows


@planted("mse")
class StateOnClass(Sums):
    sums = torch.zeros(2, dtype=torch.float64)

    def reset(self):
        self.sums.zero_()


@planted("accuracy")
class RemembersFirstWidth(Accuracy):
    widths: ClassVar = []

    def predict(self, scores):
        self.widths.append(scores.shape[1])
        return scores[:, : self.widths[0]].argmax(1)


@planted("confusion_matrix")
class ReturnsItsState(Matrix):
    def compute(self):
        return self.merged() if self.ctx.world_size > 1 else self.sums


@planted("confusion_matrix")
class ReturnsItsStateAlone(Matrix):
    def compute(self):
        return self.merged() if dist.is_initialized() else self.sums


@planted("mse")
class ReturnsVector(Sums):
    def compute(self):
        return super().compute()[None]


@planted("mse")
class ReturnsNothing(Sums):
    def compute(self):
        super().compute()
