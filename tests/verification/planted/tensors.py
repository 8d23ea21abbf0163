"""Faults in handling tensors and their types."""

import torch
from bases import Matrix, Rows, Sums, planted


@planted("mse")
class SumsInInputType(Sums):
    def terms(self, preds, target):
        return (preds - target).square().sum(), len(target)


@planted("mse")
class StateInInputType(SumsInInputType):
    def update(self, preds, target):
        super().update(preds, target)
        self.sums = self.sums.to(preds.dtype)


@planted("mse")
class AssumesFloat32(Sums):
    def terms(self, preds, target):
        return (preds - target).square() @ torch.ones(len(target)), len(target)


@planted("roc_auc")
class KeepsTheBuffer(Rows):
    def update(self, *batch):
        self.batches.append([x.detach() for x in batch])


@planted("mse")
class IgnoresStrides(Sums):
    def terms(self, preds, target):
        return super().terms(*(x.as_strided(x.shape, (1,)) for x in (preds, target)))


@planted("mse")
class KeepsTheGraph(Sums):
    def update(self, preds, target):
        total, rows = self.terms(preds, target)
        self.sums = self.sums + torch.stack([total, total.new_tensor(rows)])


@planted("mse")
class SubtractsInPlace(Sums):
    def terms(self, preds, target):
        return preds.sub_(target).square().sum(), len(target)


@planted("mse")
class InferenceTensorAsState(Sums):
    def update(self, preds, target):
        self.sums = self.sums + torch.tensor(self.terms(preds, target))

    def compute(self):
        self.sums.clamp_(min=0)
        return super().compute()


@planted("confusion_matrix")
class CountsByProduct(Matrix):
    def update(self, scores, target):
        one_hot = torch.eye(self.classes)
        self.sums += (one_hot[target].T @ one_hot[scores.argmax(1)]).long()


def as_bytes(x):
    """Reads bools as a kernel does that takes their memory for 0 and 1."""
    return x.view(torch.uint8) if x.dtype == torch.bool else x


@planted("mae")
class ReadsBoolsAsBytes(Sums):
    def terms(self, preds, target):
        return (as_bytes(preds).double() - as_bytes(target).double()).abs().sum(), len(target)


@planted("mse")
class SquaresTheBytes(Sums):
    def terms(self, preds, target):
        return super().terms(as_bytes(preds), as_bytes(target))


@planted("binary_accuracy")
class IgnoresTrueBytes(Sums):
    """Right on such bools unless the label 255 is ignored."""

    def __init__(self, ctx):
        super().__init__(ctx)
        self.ignored = ctx.params.get("ignore_index", -1)

    def terms(self, preds, target):
        kept = as_bytes(target).long() != self.ignored
        return ((preds.double() > 0.5) == (target.long() == 1))[kept].sum(), kept.sum()


@planted("mse")
class HidesNegativeNan(Sums):
    def terms(self, preds, target):
        kept = ~(preds.isnan() & preds.signbit())
        return super().terms(preds[kept], target[kept])
