"""ignite's metrics of predicted classes."""

from typing import Any

import metricbench as mb

from .variants import ignite, ignite_device


@ignite("accuracy")
def accuracy(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import Accuracy

    return Accuracy(device=device)


@ignite_device("accuracy")
def accuracy_on_device(ctx: mb.Context) -> Any:
    return accuracy(ctx, ctx.device)


@ignite("top_k_accuracy")
def top_k_accuracy(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import TopKCategoricalAccuracy

    return TopKCategoricalAccuracy(k=ctx.params["k"], device=device)


@ignite_device("top_k_accuracy")
def top_k_accuracy_on_device(ctx: mb.Context) -> Any:
    return top_k_accuracy(ctx, ctx.device)


@ignite("precision")
def precision(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import Precision

    return _averaged(Precision, ctx.params["average"], device)


@ignite_device("precision")
def precision_on_device(ctx: mb.Context) -> Any:
    return precision(ctx, ctx.device)


@ignite("recall")
def recall(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import Recall

    return _averaged(Recall, ctx.params["average"], device)


@ignite_device("recall")
def recall_on_device(ctx: mb.Context) -> Any:
    return recall(ctx, ctx.device)


@ignite("f1")
def f1(ctx: mb.Context, device: Any = "cpu") -> Any:
    import ignite.distributed as idist
    from ignite.metrics import Fbeta, MetricsLambda, Precision, Recall

    average = ctx.params["average"]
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


@ignite_device("f1")
def f1_on_device(ctx: mb.Context) -> Any:
    return f1(ctx, ctx.device)


@ignite("confusion_matrix")
def confusion_matrix(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import ConfusionMatrix

    return ConfusionMatrix(ctx.params["num_classes"], device=device)


@ignite_device("confusion_matrix")
def confusion_matrix_on_device(ctx: mb.Context) -> Any:
    return confusion_matrix(ctx, ctx.device)


@ignite("cohen_kappa")
def cohen_kappa(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import CohenKappa

    return CohenKappa(output_transform=_to_labels, device=device)


@ignite_device("cohen_kappa")
def cohen_kappa_on_device(ctx: mb.Context) -> Any:
    return cohen_kappa(ctx, ctx.device)


@mb.implementation("cohen_kappa", name="ignite-matrix")
def cohen_kappa_from_matrix(ctx: mb.Context) -> Any:
    """Told the number of classes, ignite keeps a confusion matrix in place of every row."""
    import inspect

    from ignite.metrics import CohenKappa

    if "num_classes" not in inspect.signature(CohenKappa).parameters:
        raise mb.Unsupported("this version of ignite's CohenKappa takes no num_classes")
    return CohenKappa(output_transform=_to_labels, device=ctx.device, num_classes=ctx.params["num_classes"])


@ignite("precision_times_recall")
def precision_times_recall(ctx: mb.Context, device: Any = "cpu") -> Any:
    return _product(device, device)


@ignite_device("precision_times_recall")
def precision_times_recall_on_device(ctx: mb.Context) -> Any:
    return precision_times_recall(ctx, ctx.device)


@mb.implementation("precision_times_recall", name="ignite-mixed", devices=("cuda",))
def precision_times_recall_mixed(ctx: mb.Context) -> Any:
    """Metric arithmetic between a state on the GPU and one on the CPU."""
    return _product(ctx.device, "cpu")


@ignite("collection")
def collection(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import Fbeta, MetricsLambda, Precision, Recall

    precisions, recalls = Precision(average=None, device=device), Recall(average=None, device=device)
    per_class_f1 = Fbeta(1.0, average=False, precision=precisions, recall=recalls)
    return MetricsLambda(
        dict,
        accuracy=accuracy(ctx, device),
        precision=_macro(precisions, precisions, recalls),
        recall=_macro(recalls, precisions, recalls),
        f1=_macro(per_class_f1, precisions, recalls),
        cohen_kappa=cohen_kappa(ctx, device),
    )


@ignite_device("collection")
def collection_on_device(ctx: mb.Context) -> Any:
    return collection(ctx, ctx.device)


def _to_labels(output: Any) -> Any:
    preds, target = output
    return preds.argmax(dim=1) if preds.ndim == 2 and preds.shape[1] > 1 else preds, target


def _product(precision_device: Any, recall_device: Any) -> Any:
    from ignite.metrics import Precision, Recall

    precisions = Precision(average=None, device=precision_device)
    recalls = Recall(average=None, device=recall_device)
    return _macro(precisions, precisions, recalls) * _macro(recalls, precisions, recalls)


def _averaged(kind: Any, average: str, device: Any) -> Any:
    """ignite's Precision or Recall, with scikit-learn's averages."""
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
    """The mean over the classes that occur. ignite's own would count one that is absent everywhere as 0."""
    import ignite.distributed as idist
    from ignite.metrics import MetricsLambda

    def mean(values: Any) -> float:
        # A class that scores has occurred, so the further collective is needed only where one does not.
        counts: Any = values if values.all() else idist.all_reduce(occurrences())
        return float(values.sum()) / int(counts.count_nonzero())

    return MetricsLambda(mean, per_class)


def _rows(metric: Any) -> Any:
    """This rank's rows a class: those predicted for a Precision, and the targets for a Recall."""
    return metric._denominator
