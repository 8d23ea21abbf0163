"""The rules for exact ROC AUC and average precision, which torchmetrics computes from every score.

`update()` only appends a batch, so its rules differ from torchmetrics in how fast they check the labels. The
compute rules count with the sorters of metrics/sorting.py, in integers. torchmetrics adds up float32 curves,
so the values differ by that rounding.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torchmetrics.utilities import rank_zero_warn

import metricbench as mb

from ..kernels.sorting import as_zeros_and_ones, kernel_sorter, require_library
from ..metrics.areas import Area, alone, area_under_roc, misordered_pairs, sum_by_column, summed_precisions
from ..metrics.sorting import Batches, tensor_sorter
from .classification import (
    Classification,
    all_within,
    are_class_scores,
    by_column,
    probabilities_and_logits,
    refuse_micro_average,
    takes_logits,
)
from .rule import FLOATS, INTEGERS, Attributes, Batch, Changes, ComputeRule, example_scores, whole_number

_STATES = ("preds", "target")
_EXACT_COUNTS = 2**24
"""torchmetrics counts rows in float32, which holds every whole number up to this one."""

_NO_NEGATIVES = (
    "No negative samples in targets, false positive value should be meaningless. "
    "Returning zero tensor in false positive score"
)
_NO_POSITIVES = (
    "No positive samples in targets, true positive value should be meaningless. "
    "Returning zero tensor in true positive score"
)
_NO_RECALL = (
    "No positive samples found in target, recall is undefined. Setting recall to one for all thresholds."
)
_LEFT_OUT = "Average precision score for one or more classes was `nan`. Ignoring these classes in {}-average"


class KeptBatches(Classification):
    """Appends the very tensors that torchmetrics would, which are views of the inputs where it can."""

    states, keeps_batches, needs_compute_rule = _STATES, True, True
    classes = 2

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        if not self.on_cpu:
            raise mb.Unsupported(
                "on a GPU the kernel would be no faster, since checking the labels waits for the device"
            )
        if metric.thresholds is not None:
            raise mb.Unsupported("its thresholds were set after it was made")
        self._validates = metric.validate_args

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        labels_fit = target.dtype in (*INTEGERS, torch.bool) and self.holds_ignore_index(target.dtype)
        return labels_fit and preds.dtype in FLOATS

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        if self._validates and not _are_labels(target, self.classes, self.ignore_index):
            return None
        preds, target = self.formatted(preds, target)
        return {"preds": [preds], "target": [target]} if len(target) else None

    def formatted(self, preds: Tensor, target: Tensor) -> Batch:
        raise NotImplementedError

    def not_ignored(self, preds: Tensor, target: Tensor) -> Batch:
        if self.ignore_index is None:
            return preds, target
        kept = (target != self.ignore_index).nonzero()[:, 0]
        return preds.index_select(0, kept), target.index_select(0, kept)


class BinaryPrecisionRecallCurve(KeptBatches):
    settings = ("thresholds", "normalization", "ignore_index", "validate_args")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self._takes_logits = takes_logits(metric)

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        return preds.shape == target.shape and super().accepts(preds, target)

    def formatted(self, preds: Tensor, target: Tensor) -> Batch:
        preds, target = self.not_ignored(preds.flatten(), target.flatten())
        return self.probabilities(preds, target, "sigmoid", False) if self._takes_logits else (preds, target)

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        return probabilities_and_logits(self, (12, 2), 2, (12, 2), generator)


class MulticlassPrecisionRecallCurve(KeptBatches):
    settings = ("num_classes", "thresholds", "average", "ignore_index", "validate_args")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        refuse_micro_average(metric)
        self.classes = whole_number(metric, "num_classes", 2)

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        return are_class_scores(preds, target, self.classes) and super().accepts(preds, target)

    def formatted(self, preds: Tensor, target: Tensor) -> Batch:
        return self.probabilities(*self.not_ignored(by_column(preds), target.flatten()), "softmax", False)

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        return probabilities_and_logits(self, (12, self.classes, 2), self.classes, (12, 2), generator)


class MultilabelPrecisionRecallCurve(KeptBatches):
    settings = ("num_labels", "thresholds", "ignore_index", "validate_args")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self._labels = whole_number(metric, "num_labels", 2)

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        fits = preds.shape == target.shape and preds.shape[1:2] == (self._labels,)
        return fits and super().accepts(preds, target)

    def formatted(self, preds: Tensor, target: Tensor) -> Batch:
        return self.probabilities(by_column(preds), by_column(target), "sigmoid", False)

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        shape = (12, self._labels, 2)
        return probabilities_and_logits(self, shape, 2, shape, generator)


class ExactArea(ComputeRule):
    """Hands back a NaN or an infinity, whose place on torchmetrics' curve depends on its sort."""

    states = _STATES
    area: Area
    ignore_index: int | None = None
    columns, average = 1, "micro"
    """A binary metric is the micro average of one column."""

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        if metric.thresholds is not None:
            raise mb.Unsupported("its thresholds were set after it was made")
        if device.type not in ("cpu", "cuda"):
            raise mb.Unsupported(f"there is no kernel for {device.type}")
        if device.type == "cpu":
            require_library()
        self.description = f"fused by {'custom-cpu' if device.type == 'cpu' else 'tensor code'} (exact curve)"

    def compute(self, attributes: Attributes) -> Tensor | None:
        preds, target = (_detached(attributes[name]) for name in _STATES)
        # torchmetrics compares with `ignore_index` after joining. Before, -1 would equal a uint8's 255.
        if self.ignore_index is not None and len({one.dtype for one in target}) > 1:
            return None
        labels = [self.labels(one) for one in target]
        if torch.get_default_dtype() not in (torch.float32, torch.float64) or not _are_finite(preds):
            return None
        batches = self.batches(preds, labels)
        # With `compute_on_cpu`, the states are not on the metric's device.
        sorter = kernel_sorter if batches.device.type == self.device.type == "cpu" else tensor_sorter
        dtype = torch.float64 if batches.is_wide() else torch.float32
        sums = sum_by_column(sorter(batches, dtype), self.area, batches.rows, alone)
        rows = sums["positives"] + sums["negatives"]
        # Beyond float32's whole numbers, torchmetrics' count of a few negative rows is far from exact.
        if ((rows == 0) | ((rows > _EXACT_COUNTS) & (sums["negatives"] < rows // 16))).any():
            return None
        values = self.column_values(batches, **sums)
        return None if values is None else self.averaged(values, sums["positives"])

    def column_values(
        self, batches: Batches, area: Tensor, positives: Tensor, negatives: Tensor
    ) -> Tensor | None:
        """Return each column's value in torchmetrics' type, and give its warnings about them."""
        raise NotImplementedError

    def labels(self, target: Tensor) -> Tensor:
        """Convert a state's labels for a sorter. Raise `ValueError` for any that is out of range."""
        if self.ignore_index is None and (narrow := as_zeros_and_ones(target)) is not None:
            return narrow
        if target.dtype not in (*INTEGERS, torch.bool) or not _are_labels(target, 2, self.ignore_index):
            raise ValueError("a label is neither 0 nor 1")
        narrow = (target != 0).view(torch.int8)
        return narrow if self.ignore_index is None else narrow.masked_fill_(target == self.ignore_index, -1)

    def batches(self, preds: list[Tensor], labels: list[Tensor]) -> Batches:
        return Batches([one[:, None] for one in preds], [one[:, None] for one in labels], 1)

    def averaged(self, values: Tensor, positives: Tensor) -> Tensor:
        if self.average in ("micro", "none", None):
            return values[0] if self.average == "micro" else values
        if not (known := ~values.isnan()).all():
            rank_zero_warn(_LEFT_OUT.format(self.average), UserWarning)
        if self.average == "macro":
            return values[known].mean()
        weights = positives[known].float()
        return (values[known] * (weights / weights.sum().clamp(min=1))).sum()

    def examples(self, generator: torch.Generator) -> Iterator[list[tuple[Any, ...]]]:
        """Yield ordinary rows; and float64 ones in which a first column lacks either kind of label."""
        ordinary = [self.example(generator) for _ in range(2)]
        yield [(ordinary[0][0] * 4 - 2, ordinary[0][1]), ordinary[1]]
        for label in (0, 1):
            preds, target = self.example(generator)
            yield [(preds.double(), self.lacking(target, label))]

    def example(self, generator: torch.Generator) -> Batch:
        return example_scores((24,), generator), torch.arange(24, device="cpu") % 2

    def lacking(self, target: Tensor, label: int) -> Tensor:
        target.view(len(target), -1)[:, 0] = 1 - label
        return target


class RocArea(ExactArea):
    area = staticmethod(misordered_pairs)

    def column_values(
        self, batches: Batches, area: Tensor, positives: Tensor, negatives: Tensor
    ) -> Tensor | None:
        dtype = torch.get_default_dtype()
        for count in positives[positives * negatives == 0].tolist():
            rank_zero_warn(_NO_NEGATIVES if count else _NO_POSITIVES, UserWarning)
            dtype = torch.float64 if batches.is_wide() else dtype  # Its zeros have the scores' type.
        return area_under_roc(area, positives, negatives).nan_to_num_(0).to(dtype)


class MeanPrecision(ExactArea):
    area = staticmethod(summed_precisions)

    def column_values(
        self, batches: Batches, area: Tensor, positives: Tensor, negatives: Tensor
    ) -> Tensor | None:
        values = (area / positives).to(torch.get_default_dtype())
        if batches.are_classes:
            # torchmetrics takes rows that are all of class 0 for rows without a positive one.
            return values if negatives[0] else None
        for _ in range(int((positives == 0).sum())):
            rank_zero_warn(_NO_RECALL, UserWarning)
        return values.nan_to_num_(-0.0)


class OfColumns(ExactArea):
    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self.columns, self.average = whole_number(metric, self.settings[0], 2), metric.average
        if self.average not in ("macro", "weighted", "none", None, "micro"):
            raise mb.Unsupported(f"no kernel covers average={self.average!r}")

    def batches(self, preds: list[Tensor], labels: list[Tensor]) -> Batches:
        batches = Batches(preds, labels, self.columns)
        return batches.flattened() if self.average == "micro" else batches


class OfClasses(OfColumns):
    settings = ("num_classes", "thresholds", "average")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        refuse_micro_average(metric)

    def labels(self, target: Tensor) -> Tensor:
        fits = target.dtype in INTEGERS and torch.iinfo(target.dtype).max >= self.columns - 1
        if not (fits and target.ndim == 1 and _are_labels(target, self.columns, None)):
            raise ValueError("a label is no class")
        return target.long()

    def example(self, generator: torch.Generator) -> Batch:
        return example_scores((24, self.columns), generator), torch.arange(24, device="cpu") % self.columns

    def lacking(self, target: Tensor, label: int) -> Tensor:
        return target.clamp(min=1) if label else torch.ones_like(target)


class OfLabels(OfColumns):
    settings = ("num_labels", "thresholds", "average", "ignore_index")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        if metric.ignore_index is not None:
            self.ignore_index = whole_number(metric, "ignore_index", -(2**31) + 1)
        if self.ignore_index in (0, 1):
            raise mb.Unsupported(
                f"its ignore_index is {self.ignore_index}, and the kernel cannot ignore a label of 0 or 1"
            )

    def batches(self, preds: list[Tensor], labels: list[Tensor]) -> Batches:
        if any(one.ndim != 2 for one in labels):
            raise ValueError("the labels are no matrix")
        return super().batches(preds, labels)

    def example(self, generator: torch.Generator) -> Batch:
        target = torch.randint(2, (24, self.columns), generator=generator, device="cpu")
        if self.ignore_index is not None:
            target.view(-1)[::7] = self.ignore_index
        return example_scores((24, self.columns), generator), target


class BinaryAUROC(RocArea):
    settings = ("thresholds", "max_fpr")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        if metric.max_fpr not in (None, 1):
            raise mb.Unsupported(
                f"it has max_fpr={metric.max_fpr!r}, and the kernel gives only the area under the whole curve"
            )


class BinaryAveragePrecision(MeanPrecision):
    settings = ("thresholds",)


class MulticlassAUROC(OfClasses, RocArea):
    pass


class MulticlassAveragePrecision(OfClasses, MeanPrecision):
    pass


class MultilabelAUROC(OfLabels, RocArea):
    pass


class MultilabelAveragePrecision(OfLabels, MeanPrecision):
    pass


def _are_labels(target: Tensor, classes: int, ignore_index: int | None) -> bool:
    """Tell whether each label is a class or is ignored. torchmetrics sorts them all to find that out."""
    if target.dtype == torch.bool or not target.numel() or all_within(target, classes - 1):
        return True
    return ignore_index is not None and all_within(target.masked_fill(target == ignore_index, 0), classes - 1)


def _are_finite(preds: list[Tensor]) -> bool:
    if not all(one.dtype in FLOATS for one in preds):
        return False
    return bool(
        torch.stack([end.double() for one in preds if len(one) for end in one.aminmax()]).isfinite().all()
    )


def _detached(state: Tensor | list[Tensor]) -> list[Tensor]:
    return [one.detach() for one in ([state] if isinstance(state, Tensor) else state)]
