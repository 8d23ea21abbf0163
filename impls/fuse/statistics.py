"""The statistics that torchmetrics' states need, and that no metric of the catalogue has."""

import torch
from torch import Tensor

from ..metrics import classification, tokens
from ..metrics.base import Kernel, SparseCounts, Statistic, count, total
from ..metrics.binary import Binary
from ..metrics.inputs import labels, only


class Hits(classification.Hits):
    """Its tensor code never takes a bad label for a hit, just as its kernel does not."""

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._rows(preds, target)
        return torch.count_nonzero(rows.hits() & (rows.actual == target.reshape(-1))), rows.bad_labels


class EdgeBins(Binary):
    """Takes (N, L) scores and labels. Counts each column's negatives and positives by the edges reached.

    Write the edges to `edges`, in ascending order.
    """

    kernel = Kernel("EdgeBins", "binary", "matrices")
    sparse = ("counts",)

    def __init__(self, num_labels: int, edges: int, device: torch.device, ignore_index: int | None) -> None:
        super().__init__({"counts": count(num_labels, 2, edges + 1), "bad_scores": count()}, ignore_index)
        self.num_labels, self.bins = num_labels, edges + 1
        self.edges = torch.zeros(edges, dtype=torch.float64, device=device)
        self.constants = (self.edges,)

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts | Tensor, ...]:
        scores, _, kept, *bad = self._read(preds, target)
        positive, _ = labels(target, 2)
        reached = torch.bucketize(scores.double().contiguous(), self.edges, right=True)
        columns = torch.arange(self.num_labels, device=scores.device)
        cells = (2 * columns + positive) * self.bins + reached.masked_fill_(scores.isnan(), 0)
        counted = only(kept, positive == target)
        return SparseCounts(cells.reshape(-1), counted.reshape(-1).long()), *bad


class RawMoments(Statistic):
    """Sums the targets' squares, the targets, and the squared errors."""

    kernel = Kernel("RawMoments", "pairs")

    def __init__(self) -> None:
        super().__init__({"squares": total(), "targets": total(), "squared_error": total()})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        target = target.double()
        return target.square().sum(), target.sum(), (target - preds).square_().sum()


class LogLossWithUnderflows(tokens.LogLoss):
    """Also counts, in `bad_scores`, the tokens whose probability is too small for float32. It needs a CPU."""

    def __init__(self, ignore_index: int | None) -> None:
        super().__init__(ignore_index)
        self.states = {**self.states, "bad_scores": count()}
