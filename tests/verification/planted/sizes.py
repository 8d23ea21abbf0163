"""Faults that certain sizes show."""

import collections

import torch
import torch.distributed as dist
from bases import Accuracy, Matrix, Rows, Sums, planted


@planted("accuracy")
class Squeezes(Accuracy):
    def predict(self, scores):
        return scores.squeeze().argmax(1)


@planted("max_absolute_error")
class MaximumOfNothing(Sums):
    def update(self, preds, target):
        self.sums[0] = self.sums[0].maximum((preds - target).abs().max())

    def compute(self):
        largest = self.sums[0].clone()
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        return largest


@planted("accuracy")
class TwoColumnsAreBinary(Accuracy):
    def predict(self, scores):
        return scores[:, 1] > 0.5 if scores.shape[1] == 2 else scores.argmax(1)


@planted("accuracy")
class ClassInByte(Accuracy):
    def predict(self, scores):
        return scores.argmax(1).to(torch.uint8)


@planted("mse")
class DropsTheTail(Sums):
    def terms(self, preds, target):
        whole = len(target) // 8 * 8
        return super().terms(preds[:whole], target[:whole])[0], len(target)


@planted("accuracy")
class CountsInShort(Accuracy):
    def terms(self, scores, target):
        return (self.predict(scores) == target).sum(dtype=torch.int16), len(target)


@planted("roc_auc")
class KeepsWindow(Rows):
    def reset(self):
        self.batches = collections.deque(maxlen=1000)


@planted("accuracy")
class CountsInFloat32(Accuracy):
    dtype = torch.float32


@planted("recall")
class MissesInFloat32(Matrix):
    def update(self, scores, target):
        super().update(scores, target)
        self.sums = torch.where(
            torch.eye(self.classes, dtype=torch.bool), self.sums, self.sums.float().long()
        )

    def compute(self):
        matrix = self.merged().double()
        return (matrix.diag() / matrix.sum(1).clamp(min=1)).mean()


@planted("accuracy")
class ClassInHalf(Accuracy):
    def predict(self, scores):
        return scores.argmax(1).half().long()


@planted("accuracy")
class ClassInShort(Accuracy):
    def predict(self, scores):
        return scores.argmax(1).short()


@planted("accuracy")
class FromMatrix(Matrix):
    """Sound, but at 32,773 classes its state would take 8 GiB."""

    def compute(self):
        return (counts := self.merged()).trace() / counts.sum().double()
