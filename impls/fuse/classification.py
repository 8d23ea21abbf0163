"""The rules for stat scores, confusion matrices and binned curves, on which the other metrics are built."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torchmetrics.utilities import compute as torchmetrics_compute

import metricbench as mb

from ..metrics.base import count
from ..metrics.binary import BinaryCounts, LabelCounts
from ..metrics.classification import ClassCounts, Confusion
from .rule import FLOATS, INTEGERS, Attributes, Batch, Changes, Rule, example_scores, whole_number
from .statistics import EdgeBins, Hits
from .totals import CpuTotals, Totals

_OUTCOMES = ("tp", "fp", "tn", "fn")
_WIDE_INTEGERS = (torch.int64, torch.int32)
_COPIED_CLASSES = 64
"""A confusion matrix of more classes takes longer to clear and add than a batch takes to count."""


class Classification(Rule):
    def probabilities(
        self, preds: Tensor, target: Tensor, normalization: Literal["sigmoid", "softmax"], drops_ignored: bool
    ) -> Batch:
        """Normalise the whole batch if any score is outside [0, 1], as torchmetrics does.

        The result is the same to the last bit, since torch's own function gets the same rows in the same
        layout. With `drops_ignored`, the scores of ignored rows do not count.
        """
        dropped = self.ignore_index if drops_ignored else None
        if not self.on_cpu:
            if dropped is not None:
                ignored = target == dropped
                preds = preds.masked_fill(ignored.unsqueeze(1) if preds.ndim == 2 else ignored, 0)
            return torchmetrics_compute.normalize_logits_if_needed(preds, normalization), target
        if all_within(preds, 1):
            return preds, target
        if dropped is not None:
            kept = target != dropped
            preds, target = preds[kept], target[kept]
            if not len(preds) or all_within(preds, 1):
                return preds, target
        return preds.sigmoid() if normalization == "sigmoid" else preds.softmax(1), target


class Multiclass(Classification):
    """Takes (N, C, ...) scores or (N, ...) predicted labels."""

    classes: int

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        if target.dtype not in (*INTEGERS, torch.bool) or not self.holds_ignore_index(target.dtype):
            return False
        if preds.dtype in FLOATS:
            return are_class_scores(preds, target, self.classes)
        return preds.dtype in (*INTEGERS, torch.bool) and preds.ndim > 0 and preds.shape == target.shape

    def may_hide_bad_predictions(self, preds: Tensor) -> bool:
        """torchmetrics validates the predicted labels of ignored rows too, which the kernel does not read."""
        if not self.on_cpu or self.ignore_index is None or preds.is_floating_point():
            return False
        return not all_within(preds, self.classes - 1)

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        classes = min(self.classes, 5)
        scores = example_scores((24, classes), generator)
        scores[1, 1] = math.nan
        yield scores, self.example_labels(classes, (24,), generator)
        maps = example_scores((4, classes, 6), generator) * 4 - 2
        yield maps, self.example_labels(classes, (4, 6), generator)
        yield maps.argmax(1), self.example_labels(classes, (4, 6), generator)


class MulticlassStatScores(Multiclass):
    states, in_place = _OUTCOMES, False
    settings = ("num_classes", "top_k", "average", "multidim_average", "ignore_index", "validate_args")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self.top_k, self.takes_maps = whole_number(metric, "top_k", 1), True
        self.micro = metric.average == "micro" and self.top_k == 1
        self.any_classes = self.micro and metric.num_classes is None
        self.classes = 2**30 if self.any_classes else whole_number(metric, "num_classes", max(2, self.top_k))
        self._totals = self.totals((Hits if self.micro else ClassCounts)(self.classes, self.ignore_index))
        if isinstance(self._totals, CpuTotals) and self.top_k == 1 and not self.any_classes:
            self.shortcut = self._totals.stat_scores_adder()

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        if self.top_k > 1:
            fits = are_class_scores(preds, target, self.classes) and (self.takes_maps or preds.ndim == 2)
            return fits and preds.dtype in FLOATS and target.dtype == torch.int64
        if self.any_classes and preds.dtype in FLOATS:
            return are_class_scores(preds, target, None) and super().accepts(target, target)
        return super().accepts(preds, target)

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        totals, are_scores = self._totals, preds.is_floating_point()
        if self.top_k > 1:
            preds, target = self._label_or_best(preds, target)
        elif not are_scores and self.may_hide_bad_predictions(preds):
            return None
        elif are_scores and self.any_classes:
            preds = preds.argmax(1)
        # For the micro average of scores, torchmetrics counts a label that is no class as a miss.
        lenient = self.micro and are_scores
        if not (totals.measure(preds, target) if lenient else self.count(totals, preds, target)):
            return None
        views, rows = totals.views, totals.views["rows"]
        if self.micro:
            outcomes = _outcomes(views["hits"], rows, rows, rows if self.any_classes else rows * self.classes)
        else:
            outcomes = _outcomes(views["hits"], views["predicted"], views["actual"], rows)
        return _with_outcomes(attributes, *outcomes)

    def _label_or_best(self, preds: Tensor, target: Tensor) -> Batch:
        """Predict the label if it is among the top k, and else the best class.

        Only `torch.topk` itself knows which of several equal scores it takes.
        """
        preds, target = preds.reshape(*preds.shape[:2], -1), target.reshape(len(target), -1)
        best = preds.topk(self.top_k, dim=1).indices
        return torch.where((best == target.unsqueeze(1)).any(1), target, best[:, 0]), target

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        return (batch for batch in super().examples(generator) if self.accepts(*batch))

    def blank_states(self) -> Mapping[str, Tensor]:
        return {name: _zeros(1 if self.micro else self.classes) for name in self.states}

    def narrow(self) -> bool:
        """With `top_k`, torchmetrics 1.7.0 mixes up the classes and the pixels of (N, C, ...) scores."""
        self.takes_maps = False
        return self.top_k > 1


class MulticlassConfusionMatrix(Multiclass):
    states, settings = ("confmat",), ("num_classes", "ignore_index", "validate_args")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self.classes = whole_number(metric, "num_classes", 2)
        statistic = Confusion(self.classes, device, self.ignore_index)
        self._label_check = None
        if self.on_cpu and self.classes > _COPIED_CLASSES:
            self._label_check = self.totals(Hits(self.classes, self.ignore_index))
            statistic.states["matrix"] = count()
        self._totals = self.totals(statistic)

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        if self.may_hide_bad_predictions(preds):
            return None
        if self._label_check:
            return self._count_in_state(self._label_check, attributes["confmat"], preds, target)
        return {"confmat": self._totals.views["matrix"]} if self.count(self._totals, preds, target) else None

    def _count_in_state(self, check: Totals, matrix: Tensor, preds: Tensor, target: Tensor) -> Changes | None:
        fits = (matrix.dtype, matrix.shape) == (torch.int64, (self.classes,) * 2) and matrix.is_contiguous()
        writable = torch.is_inference_mode_enabled() or not matrix.is_inference()
        if not (fits and writable and check.measure(target if preds.is_floating_point() else preds, target)):
            return None
        assert isinstance(self._totals, CpuTotals)
        self._totals.redirect("matrix", matrix)
        torch.autograd.graph.increment_version(matrix)
        return {} if self._totals.measure(preds, target) else None

    def blank_states(self) -> Mapping[str, Tensor]:
        return {"confmat": _zeros(self.classes, self.classes)}


class Decisions(Classification):
    """Takes scores and labels of one shape, and compares each score with `threshold`."""

    multilabel: ClassVar[bool]

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self.labels = whole_number(metric, "num_labels", 2) if self.multilabel else 1
        self.is_matrix = self.states == ("confmat",)
        if type(metric.threshold) is not float or not 0 <= metric.threshold <= 1:
            raise mb.Unsupported(
                f"its threshold is {metric.threshold!r}, and the kernel needs a float from 0 to 1"
            )
        # Unless it validates them, torchmetrics leaves bad labels out of its stat scores.
        self._refuses_bad_labels = self.is_matrix or metric.validate_args
        # The faster kernels cannot ignore a label of 0 or 1, and do not count what each column leaves out.
        self._by_edges = (
            self.ignore_index in (0, 1)
            or (self.multilabel and self.ignore_index is not None)
            or not (self.on_cpu or self._refuses_bad_labels)
        )
        # torch rounds the threshold to the scores' type. Predicted labels are not compared with it.
        thresholds = {one: torch.tensor(metric.threshold, dtype=one, device="cpu").item() for one in FLOATS}
        thresholds |= dict.fromkeys((*INTEGERS, torch.bool), 0.5)
        made = {threshold: self._totals_above(threshold) for threshold in set(thresholds.values())}
        self._totals = {dtype: made[threshold] for dtype, threshold in thresholds.items()}

    def _totals_above(self, threshold: float) -> Totals:
        if self._by_edges:
            statistic = EdgeBins(self.labels, 1, self.device, self.ignore_index)
            statistic.edges.fill_(math.nextafter(threshold, math.inf))
            return self.totals(statistic)
        if self.multilabel:
            return self.totals(LabelCounts(self.labels, threshold))
        return self.totals(BinaryCounts(threshold, self.ignore_index))

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        if (
            preds.shape != target.shape
            or not preds.ndim
            or not {preds.dtype, target.dtype} <= set(self._totals)
        ):
            return False
        if not self.holds_ignore_index(target.dtype):
            return False
        if not self.multilabel:
            return True
        if preds.shape[1:2] != (self.labels,) or (self.is_matrix and target.is_floating_point()):
            return False
        if self.is_matrix and self.ignore_index is not None:
            # torchmetrics marks an ignored value as -4 * num_labels, which a narrow integer does not hold.
            return target.dtype in _WIDE_INTEGERS and preds.dtype in (*FLOATS, *_WIDE_INTEGERS, torch.bool)
        return True

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        drops_ignored = self.is_matrix and not self.multilabel
        if drops_ignored:
            preds, target = preds.flatten(), target.flatten()
        if preds.is_floating_point():
            preds, target = self.probabilities(preds, target, "sigmoid", drops_ignored)
        elif not self.on_cpu:
            self.bad_values += torch.count_nonzero((preds < 0) | (preds > 1))
        elif not all_within(preds, 1):
            return None
        if self.multilabel and preds.ndim > 2:
            preds, target = (one.movedim(1, -1).reshape(-1, self.labels) for one in (preds, target))
        elif self._by_edges and not self.multilabel:
            preds, target = preds.reshape(-1, 1), target.reshape(-1, 1)

        totals = self._totals[preds.dtype]
        if not (
            self.count(totals, preds, target) if self._refuses_bad_labels else totals.measure(preds, target)
        ):
            return None
        views = totals.views
        if self._by_edges:
            matrix = views["counts"] if self.multilabel else views["counts"][0]
            if self.is_matrix:
                return {"confmat": matrix}
            tn, fp, fn, tp = matrix.flatten(-2).unbind(-1)
        else:
            decisions = len(preds) if self.multilabel else views["rows"]
            tp, fp, tn, fn = _outcomes(views["hits"], views["predicted"], views["actual"], decisions)
        if not self.is_matrix:
            return _with_outcomes(attributes, tp, fp, tn, fn)
        return {"confmat": torch.stack((tn, fp, fn, tp), -1).view(*tp.shape, 2, 2)}

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        shape = (12, self.labels, 2)
        yield from probabilities_and_logits(self, shape, 2, shape, generator)
        yield example_scores(shape, generator).round().long(), self.example_labels(2, shape, generator)

    def blank_states(self) -> Mapping[str, Tensor]:
        if not self.is_matrix:
            return {name: _zeros(self.labels) for name in self.states}
        return {"confmat": _zeros(self.labels, 2, 2) if self.multilabel else _zeros(2, 2)}


class BinaryStatScores(Decisions):
    states, in_place, multilabel = _OUTCOMES, False, False
    settings = ("threshold", "multidim_average", "ignore_index", "validate_args")


class MultilabelStatScores(Decisions):
    states, in_place, multilabel = _OUTCOMES, False, True
    settings = ("num_labels", *BinaryStatScores.settings)


class BinaryConfusionMatrix(Decisions):
    states, multilabel = ("confmat",), False
    settings = ("threshold", "ignore_index", "validate_args")


class MultilabelConfusionMatrix(Decisions):
    states, multilabel = ("confmat",), True
    settings = ("num_labels", *BinaryConfusionMatrix.settings)


class Curve(Classification):
    """Keeps a 2 x 2 confusion matrix for each threshold and column. A score on a threshold is positive."""

    states = ("confmat",)
    most_compared_exactly: float = math.inf
    """In a batch of more scores, torchmetrics rounds each threshold to the scores' type."""

    def __init__(self, metric: Any, device: torch.device, columns: int, ignore_index: int | None) -> None:
        super().__init__(metric, device)
        self.columns, self.thresholds = columns, len(metric.thresholds)
        if not 0 < 4 * columns * self.thresholds < 2**30:
            raise mb.Unsupported(f"a kernel cannot take {self.thresholds} thresholds for {columns} columns")
        self._statistic = EdgeBins(columns, self.thresholds, device, ignore_index)
        self._totals = self.totals(self._statistic)
        self._by_bin = self._totals.views["counts"].permute(2, 0, 1)
        self._up_to = torch.zeros(self._by_bin.shape, dtype=torch.int64, device=device)
        self._all = self._up_to[-1]
        self._known = self._ranks = self._up_to.new_zeros(0)
        """The last batch's thresholds, and the place of each among the edges."""

    def matrices(self, attributes: Attributes, scores: Tensor, labels: Tensor) -> Tensor | None:
        """Count (N, columns) scores and their labels of 0 or 1, into (thresholds, columns, 2, 2)."""
        # The thresholds are read each time, since they may have been replaced or changed in place.
        thresholds = attributes["_buffers"]["thresholds"]
        if thresholds.dtype not in FLOATS or (thresholds.shape, thresholds.device) != (
            (self.thresholds,),
            self.device,
        ):
            return None
        rounds_thresholds = torch.promote_types(scores.dtype, thresholds.dtype) != scores.dtype
        if rounds_thresholds and scores.numel() > self.most_compared_exactly:
            return None
        known = self._known
        if not (self.on_cpu and known.dtype == thresholds.dtype and torch.equal(known, thresholds)):
            edges, order = thresholds.detach().sort()
            self._statistic.edges.copy_(edges)
            self._known, self._ranks = thresholds.detach().clone(), order.argsort()
        if not self.count(self._totals, scores, labels):
            return None
        torch.cumsum(self._by_bin, 0, out=self._up_to)
        below = self._up_to.index_select(0, self._ranks)
        return torch.stack((below, self._all - below), -1)

    def blank_states(self) -> Mapping[str, Tensor]:
        return {"confmat": _zeros(self.thresholds, self.columns, 2, 2)}


class BinaryPrecisionRecallCurve(Curve):
    settings = ("thresholds", "normalization", "ignore_index", "validate_args")
    most_compared_exactly = 50_000

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device, 1, metric.ignore_index)
        self._takes_logits = takes_logits(metric)

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        labels_fit = target.dtype in (*INTEGERS, torch.bool) and self.holds_ignore_index(target.dtype)
        return labels_fit and preds.dtype in FLOATS and preds.shape == target.shape

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        preds, target = preds.flatten(), target.flatten()
        if self._takes_logits:
            preds, target = self.probabilities(preds, target, "sigmoid", True)
        matrices = self.matrices(attributes, preds.unsqueeze(1), target.unsqueeze(1))
        return None if matrices is None else {"confmat": matrices.squeeze(1)}

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        return probabilities_and_logits(self, (12, 2), 2, (12, 2), generator)

    def blank_states(self) -> Mapping[str, Tensor]:
        return {"confmat": _zeros(self.thresholds, 2, 2)}


class MulticlassPrecisionRecallCurve(Curve):
    settings = ("num_classes", "thresholds", "average", "ignore_index", "validate_args")

    def __init__(self, metric: Any, device: torch.device) -> None:
        refuse_micro_average(metric)
        ignored = None if metric.ignore_index is None else -1
        super().__init__(metric, device, whole_number(metric, "num_classes", 2), ignored)
        self.most_compared_exactly = 1_000_000 // self.columns
        self._classes = torch.arange(self.columns, device=device)

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        fits = preds.dtype in FLOATS and target.dtype == torch.int64
        return fits and are_class_scores(preds, target, self.columns)

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        preds, target = self.probabilities(by_column(preds), target.flatten(), "softmax", True)
        target = target.unsqueeze(1)
        # Each class is counted against the rest. The kernel takes 2 for a bad label, and ignores -1.
        labels = (target == self._classes).to(torch.int32)
        labels.masked_fill_(target.clamp(0, self.columns - 1) != target, 2)
        if self.ignore_index is not None:
            labels.masked_fill_(target == self.ignore_index, -1)
        matrices = self.matrices(attributes, preds, labels)
        return None if matrices is None else {"confmat": matrices}

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        return probabilities_and_logits(self, (12, self.columns, 2), self.columns, (12, 2), generator)


class MultilabelPrecisionRecallCurve(Curve):
    settings = ("num_labels", "thresholds", "ignore_index", "validate_args")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device, whole_number(metric, "num_labels", 2), metric.ignore_index)

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        if preds.dtype not in FLOATS or preds.shape != target.shape or preds.shape[1:2] != (self.columns,):
            return False
        if self.ignore_index is None:
            return target.dtype in (*INTEGERS, torch.bool)
        # torchmetrics writes this number, negated, over an ignored score and its label.
        mark = 4 * self.columns * self.thresholds
        return target.dtype in _WIDE_INTEGERS and mark < torch.finfo(preds.dtype).max

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        preds, target = self.probabilities(by_column(preds), by_column(target), "sigmoid", False)
        matrices = self.matrices(attributes, preds, target)
        return None if matrices is None else {"confmat": matrices}

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        shape = (12, self.columns, 2)
        return probabilities_and_logits(self, shape, 2, shape, generator)


def _outcomes(hits: Tensor, predicted: Tensor, actual: Tensor, decisions: int | Tensor) -> tuple[Tensor, ...]:
    """Return tp, fp, tn and fn. Each class or label has been decided on `decisions` times."""
    missed = actual - hits
    return hits, predicted - hits, decisions - predicted - missed, missed


def _with_outcomes(attributes: Attributes, *outcomes: Tensor) -> Changes:
    return {name: attributes[name] + one for name, one in zip(_OUTCOMES, outcomes, strict=True)}


def are_class_scores(preds: Tensor, target: Tensor, classes: int | None) -> bool:
    if preds.ndim < 2 or classes not in (None, preds.shape[1]):
        return False
    return target.shape == (preds.shape[0], *preds.shape[2:])


def all_within(values: Tensor, highest: int) -> bool:
    """Tell whether all values are from 0 to `highest`, which a NaN is not."""
    least, most = torch.aminmax(values)
    return least.item() >= 0 and most.item() <= highest


def by_column(values: Tensor) -> Tensor:
    """Turn (N, C, ...) into (rows, C), in the layout that torchmetrics gives it."""
    return values.transpose(0, 1).reshape(values.shape[1], -1).T


def takes_logits(curve: Any) -> bool:
    """Tell whether a binary curve puts scores outside [0, 1] through a sigmoid."""
    normalization = getattr(curve, "normalization", "sigmoid")
    if normalization not in ("sigmoid", None):
        raise mb.Unsupported(f"its normalization is {normalization!r}, and the kernel knows only the sigmoid")
    return normalization is not None


def refuse_micro_average(curve: Any) -> None:
    if curve.average == "micro":
        raise mb.Unsupported("no kernel covers the micro average of a multiclass curve")


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64)


def probabilities_and_logits(
    rule: Rule, shape: tuple[int, ...], classes: int, label_shape: tuple[int, ...], generator: torch.Generator
) -> Iterator[Batch]:
    """Yield probabilities, logits, and probabilities after one logit, which an `ignore_index` leaves out."""
    first_is_logit = example_scores(shape, generator)
    first_is_logit.view(-1)[0] = 3
    for scores in (
        example_scores(shape, generator),
        example_scores(shape, generator) * 4 - 2,
        first_is_logit,
    ):
        yield scores, rule.example_labels(classes, label_shape, generator)
