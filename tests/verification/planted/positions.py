"""Faults that show only on maps, sequences and ignored labels. Each class is right at one rank otherwise."""

import torch

import metricbench as mb


class TokenLoss(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {"loss": mb.State(0.0), "tokens": mb.State(0)})
        self.ignored = ctx.params["ignore_index"]

    def update(self, logits, target):
        rows, labels = logits.flatten(0, 1).double(), target.flatten().long()
        loss = torch.nn.functional.cross_entropy(rows, labels, reduction="sum", ignore_index=self.ignored)
        self.add(loss=loss, tokens=self.count(labels))

    def count(self, labels):
        return (labels != self.ignored).sum()

    def finish(self, state):
        return (state["loss"] / state["tokens"]).exp()


mb.implementation("perplexity", name="cross-entropy", subgroups=True)(TokenLoss)


@mb.implementation("perplexity", name="counts-padding")
class CountsPadding(TokenLoss):
    def count(self, labels):
        return len(labels)


@mb.implementation("perplexity", name="views-the-logits")
class ViewsTheLogits(TokenLoss):
    def update(self, logits, target):
        super().update(logits.view(1, -1, logits.shape[-1]), target.reshape(1, -1))


@mb.implementation("perplexity", name="mean-of-sequences")
class MeanOfSequences(TokenLoss):
    def update(self, logits, target):
        losses = torch.nn.functional.cross_entropy(logits.transpose(1, 2), target, reduction="none")
        self.add(loss=losses.mean(1).sum(), tokens=len(target))


@mb.implementation("recall", name="averages-the-ignored-class")
class AveragesTheIgnoredClass(mb.StatefulMetric):
    def __init__(self, ctx):
        self.classes, self.ignored = ctx.params["num_classes"], ctx.params.get("ignore_index", -1)
        super().__init__(ctx, {"cells": mb.State(torch.zeros(self.classes**2, dtype=torch.int64))})

    def update(self, preds, target):
        cells = (target * self.classes + preds.argmax(1))[target != self.ignored]
        self.add(cells=cells.bincount(minlength=self.classes**2))

    def finish(self, state):
        matrix = state["cells"].view(self.classes, -1)
        return (matrix.diag() / matrix.sum(1).clamp(min=1))[matrix.sum(0) + matrix.sum(1) > 0].mean()


@mb.implementation("accuracy", name="flat-rows-only")
class FlatRowsOnly(mb.StatefulMetric):
    """Sound for what it was written for: it knows nothing of maps or of `ignore_index`."""

    def __init__(self, ctx):
        super().__init__(ctx, {"hits": mb.State(0), "rows": mb.State(0)})

    def update(self, preds, target):
        self.add(hits=(preds.argmax(1) == target).sum(), rows=len(target))

    def finish(self, state):
        return state["hits"] / state["rows"]


@mb.implementation("accuracy", name="takes-only-num-classes")
def takes_only_num_classes(ctx):
    return (lambda num_classes: FlatRowsOnly(ctx))(**ctx.params)
