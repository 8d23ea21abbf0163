"""Adapts ignite's metrics of predicted classes."""

from typing import Any

import metricbench as mb

from .pickling import pickled_by_name
from .variants import ignite_pair, ignores_a_class, refuse_ignoring, state_device


@ignite_pair("accuracy")
def accuracy(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import Accuracy

    return Accuracy(device=_device(ctx, on_device))


@ignite_pair("top_k_accuracy")
def top_k_accuracy(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import TopKCategoricalAccuracy

    return TopKCategoricalAccuracy(k=ctx.params["k"], device=_device(ctx, on_device))


@ignite_pair("precision")
def precision(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import Precision

    return _averaged(Precision, ctx.params["average"], _device(ctx, on_device))


@ignite_pair("recall")
def recall(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import Recall

    return _averaged(Recall, ctx.params["average"], _device(ctx, on_device))


@ignite_pair("f1")
def f1(ctx: mb.Context, on_device: bool = False) -> Any:
    import ignite.distributed as idist
    from ignite.metrics import Fbeta, MetricsLambda, Precision, Recall

    average, device = ctx.params["average"], _device(ctx, on_device)
    if average == "micro":
        # Fbeta takes no averaged parts, and with one label a row micro F1 is micro precision.
        return Precision(average="micro", device=device)
    precisions, recalls = Precision(average=None, device=device), Recall(average=None, device=device)
    per_class = Fbeta(1.0, average=False, precision=precisions, recall=recalls)

    def weighted(values: Any) -> Any:
        support: Any = idist.all_reduce(_rows(recalls).clone())
        return values @ support.cpu() / support.sum().item()

    if average == "macro":
        return _macro(per_class, precisions, recalls)
    return MetricsLambda(weighted, per_class) if average == "weighted" else per_class


@ignite_pair("confusion_matrix")
def confusion_matrix(ctx: mb.Context, on_device: bool = False) -> Any:
    """ignite leaves out every label that is no class. The row of an ignored class is cleared afterwards."""
    from ignite.metrics import ConfusionMatrix, MetricsLambda

    matrix = ConfusionMatrix(ctx.params["num_classes"], device=state_device(ctx, on_device))
    return MetricsLambda(_without_row, matrix, ctx.params["ignore_index"]) if ignores_a_class(ctx) else matrix


@ignite_pair("iou")
def iou(ctx: mb.Context, on_device: bool = False) -> Any:
    """ignite's mIoU counts an absent class as 0, and has no other average, so this reads the same matrix."""
    from ignite.metrics import MetricsLambda

    params = ctx.params
    return MetricsLambda(
        _iou, confusion_matrix(ctx, on_device), params["average"], params.get("ignore_index")
    )


@ignite_pair("cohen_kappa")
def cohen_kappa(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import CohenKappa

    return CohenKappa(output_transform=_to_labels, device=_device(ctx, on_device))


@mb.implementation("cohen_kappa", name="ignite-matrix", variant_of="ignite")
def cohen_kappa_from_matrix(ctx: mb.Context) -> Any:
    """Tell ignite the number of classes, so that it keeps a confusion matrix and not every row."""
    import inspect

    from ignite.metrics import CohenKappa

    refuse_ignoring(ctx)
    if "num_classes" not in inspect.signature(CohenKappa).parameters:
        raise mb.Unsupported("this version of ignite's CohenKappa takes no num_classes")
    device = state_device(ctx, ctx.device.type != "xla")
    return CohenKappa(output_transform=_to_labels, device=device, num_classes=ctx.params["num_classes"])


@ignite_pair("precision_times_recall")
def precision_times_recall(ctx: mb.Context, on_device: bool = False) -> Any:
    return _product(_device(ctx, on_device), _device(ctx, on_device))


@mb.implementation("precision_times_recall", name="ignite-mixed", devices=("cuda",), variant_of="ignite")
def precision_times_recall_mixed(ctx: mb.Context) -> Any:
    """Multiply a metric whose state is on the GPU by one whose state is on the CPU."""
    return _product(_device(ctx, True), "cpu")


@ignite_pair("collection")
def collection(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import Fbeta, MetricsLambda, Precision, Recall

    device = _device(ctx, on_device)
    precisions, recalls = Precision(average=None, device=device), Recall(average=None, device=device)
    per_class_f1 = Fbeta(1.0, average=False, precision=precisions, recall=recalls)
    return MetricsLambda(
        dict,
        accuracy=accuracy(ctx, on_device),
        precision=_macro(precisions, precisions, recalls),
        recall=_macro(recalls, precisions, recalls),
        f1=_macro(per_class_f1, precisions, recalls),
        cohen_kappa=cohen_kappa(ctx, on_device),
    )


def _device(ctx: mb.Context, on_device: bool) -> Any:
    """Return the device for a class that cannot ignore a label."""
    refuse_ignoring(ctx)
    return state_device(ctx, on_device)


@pickled_by_name
def _without_row(matrix: Any, row: int) -> Any:
    matrix = matrix.clone()
    matrix[row] = 0
    return matrix


@pickled_by_name
def _iou(matrix: Any, average: str, ignore_index: int | None) -> Any:
    hits, actual = matrix.diag().double(), matrix.sum(1)
    unions = actual + matrix.sum(0) - hits
    if ignore_index in range(len(unions)):
        unions[ignore_index] = 0
    by_class = hits / unions.clamp(min=1)
    weights = {"micro": unions, "macro": unions > 0, "weighted": actual}.get(average)
    return by_class if weights is None else (by_class * weights).sum() / weights.sum()


@pickled_by_name
def _to_labels(output: Any) -> Any:
    preds, target = output
    return preds.argmax(dim=1) if preds.ndim == 2 and preds.shape[1] > 1 else preds, target


def _product(precision_device: Any, recall_device: Any) -> Any:
    from ignite.metrics import Precision, Recall

    precisions = Precision(average=None, device=precision_device)
    recalls = Recall(average=None, device=recall_device)
    return _macro(precisions, precisions, recalls) * _macro(recalls, precisions, recalls)


def _averaged(kind: Any, average: str, device: Any) -> Any:
    """Build ignite's Precision or Recall, with scikit-learn's averages."""
    from ignite.metrics import Precision

    if average != "macro":
        return kind(average=None if average == "none" else average, device=device)

    class Counting(kind):  # type: ignore[misc]
        """Also counts the side that `kind` ignores, from the one-hot rows that it has made anyway."""

        def reset(self) -> None:
            super().reset()
            self.other_side = 0

        def _prepare_output(self, output: Any) -> Any:
            predicted, actual, correct = super()._prepare_output(output)
            self.other_side += (actual if kind is Precision else predicted).sum(dim=0)
            return predicted, actual, correct

    per_class = Counting(average=None, device=device)
    return _macro_over(per_class, lambda: _rows(per_class) + per_class.other_side)


def _macro(per_class: Any, precisions: Any, recalls: Any) -> Any:
    return _macro_over(per_class, lambda: _rows(precisions).cpu() + _rows(recalls).cpu())


def _macro_over(per_class: Any, occurrences: Any) -> Any:
    """Average over the classes that occur. ignite's own mean counts one that is absent everywhere as 0."""
    import ignite.distributed as idist
    from ignite.metrics import MetricsLambda

    def mean(values: Any) -> float:
        # A class that scores has occurred, so the further collective is needed only where one does not.
        counts: Any = values if values.all() else idist.all_reduce(occurrences())
        return float(values.sum()) / int(counts.count_nonzero())

    return MetricsLambda(mean, per_class)


def _rows(metric: Any) -> Any:
    """Return this rank's rows per class: the predictions for a Precision, and the targets for a Recall."""
    return metric._denominator
