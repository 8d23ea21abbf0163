"""Faults that certain values show."""

import torch
from bases import Accuracy, Matrix, Rows, Sums, planted


@planted("roc_auc")
class TiesLose(Rows):
    def formula(self, scores, labels):
        return (scores[labels == 1, None] > scores[labels == 0]).double().mean()


@planted("accuracy")
class AnyMaximumWins(Accuracy):
    def terms(self, scores, target):
        return (scores.gather(1, target[:, None])[:, 0] == scores.amax(1)).sum(), len(target)


@planted("recall")
class CountsAbsentClasses(Matrix):
    def compute(self):
        matrix = self.merged()
        return (matrix.diag() / matrix.sum(1).clamp(min=1)).mean()


@planted("confusion_matrix")
class SizedByLabels(Matrix):
    def update(self, scores, target):
        cells = target * (int(target.max()) + 1) + scores.argmax(1)
        self.sums += cells.bincount(minlength=self.classes**2).view_as(self.sums)


@planted("r2")
class RawMoments(Sums):
    width, dtype = 4, torch.float32

    def terms(self, preds, target):
        return (preds - target).square().sum(), target.sum(), target.square().sum(), len(target)

    def formula(self, residual, total, squares, rows):
        return 1 - residual / (squares - total**2 / rows)


@planted("mean_normalized_bias")
class EpsilonInDenominator(Sums):
    def terms(self, preds, target):
        return ((target - preds) / (target + 1e-8)).sum(), len(target)


@planted("rmse")
class RootOfLogarithm(Sums):
    def formula(self, total, rows):
        return (total / rows).clamp(min=1e-30).log().div(2).exp()


@planted("inception_score")
class LogarithmOfZero(Rows):
    def formula(self, rows):
        return (rows * (rows / rows.mean(0)).log()).sum(1).mean().exp()


@planted("worst_examples")
class StartsFromZeros(Rows):
    def formula(self, *columns):
        k = self.ctx.params["k"]
        columns = [torch.cat([x, x.new_zeros(k, *x.shape[1:])]) for x in columns]
        worst = columns[0].topk(k).indices
        return {name: x[worst] for name, x in zip(("loss", "image", "reconstruction"), columns, strict=True)}


@planted("accuracy")
class FiniteSentinel(Accuracy):
    def predict(self, scores):
        return scores.clamp(min=-1e9).argmax(1)


@planted("mse")
class HidesNan(Sums):
    def terms(self, preds, target):
        return (preds - target).square().nansum(), len(target)


@planted("mse")
class DropsInfinity(Sums):
    def terms(self, preds, target):
        return super().terms(preds[~preds.isinf()], target[~preds.isinf()])


@planted("mse")
class SubtractsIntegers(Sums):
    def terms(self, preds, target):
        return (preds - target).double().square().sum(), len(target)


@planted("mae")
class WidensToInt16(Sums):
    def terms(self, preds, target):
        wide = torch.float64 if preds.is_floating_point() else torch.int16
        return (preds.to(wide) - target.to(wide)).abs().sum(), len(target)


planted("confusion_matrix")(type("CellsInLabelType", (Matrix,), {}))


@planted("mse")
class MinusOneIsPadding(Sums):
    def terms(self, preds, target):
        return super().terms(preds[target != -1], target[target != -1])


@planted("accuracy")
class AlwaysIgnores255(Accuracy):
    def terms(self, scores, target):
        return super().terms(scores[target != 255], target[target != 255])


@planted("top_k_accuracy")
class SoftmaxBeforeTopK(Sums):
    def terms(self, scores, target):
        best = scores.softmax(1).topk(self.ctx.params["k"]).indices
        return (best == target[:, None]).sum(), len(target)
