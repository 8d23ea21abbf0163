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
