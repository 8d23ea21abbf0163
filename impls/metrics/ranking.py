"""Metrics of the order of scores, which retain every row. areas.py says how the ranks share the work."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState, State
from ..state.storage import Block, RaggedState, Storage
from .areas import Area, alone, area_under_roc, misordered_pairs, sum_by_column, summed_precisions
from .base import Average, Labelled, MergeStates, Statistic, count, retained
from .inputs import column, count_true, floating, labels, matrix, not_ignored, same_shape
from .sorting import Batches, Runs, Sorter, tensor_sorter
from .table import register

_KERNEL = "kernels.ranking:RankingMetric"


class Ranked(Statistic):
    """Keeps scores and labels. Its summary has the `area`, `positives` and `negatives` of each column."""

    area: Area = staticmethod(misordered_pairs)
    sorter: Callable[[Batches, torch.dtype], Sorter] = staticmethod(tensor_sorter)

    def batches(self, kept: Mapping[str, Sequence[Tensor]], device: torch.device) -> Batches:
        raise NotImplementedError

    def summarise(
        self, kept: Mapping[str, Sequence[Tensor]], counts: Mapping[str, Tensor], merge: MergeStates
    ) -> MergedState:
        batches = self.batches(kept, counts["rows"].device)
        facts = {"ranks": 1, "length": batches.rows, "wide": batches.is_wide(), "nans": batches.has_nan()}
        own = {name: counts["rows"].new_full((), value) for name, value in facts.items()}
        overall = merge(_to_sum({**counts, **own}))
        numbers = overall.numbers
        if numbers["nans"] or numbers["bad_labels"] or not numbers["rows"]:
            nothing = counts["rows"].new_zeros(batches.columns)
            sums = _to_sum({"area": nothing, "positives": nothing, "negatives": nothing}).blocks
            return MergedState([*overall.blocks, *sums], {})
        sorter = self.sorter(batches, torch.float64 if numbers["wide"] else torch.float32)
        share = partial(_share, merge) if numbers["ranks"] > 1 else alone
        sums = merge(_to_sum(sum_by_column(sorter, self.area, int(numbers["length"]), share))).blocks
        return MergedState([*overall.blocks, *sums], {})


class LabelledScores(Ranked):
    num_classes = 2

    def __init__(self, area: Area = misordered_pairs) -> None:
        super().__init__({"scores": retained(), "positive": retained(torch.bool), "bad_labels": count()})
        self.area = area

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        positive = target.bool()
        return floating(preds), positive, _count_bad_labels(target, positive)

    def batches(self, kept: Mapping[str, Sequence[Tensor]], device: torch.device) -> Batches:
        scores = _or_empty(kept["scores"], (0,), torch.float32, device)
        positive = _or_empty(kept["positive"], (0,), torch.bool, device)
        return Batches([one[:, None] for one in scores], [one.bool()[:, None] for one in positive], 1)


class ClassScores(Ranked, Labelled):
    """Takes (N, C) scores and (N,) labels. It keeps an ignored label as -1."""

    def __init__(self, num_classes: int, ignore_index: int | None = None) -> None:
        super().__init__({"scores": retained(), "labels": retained(torch.int64)}, ignore_index)
        self.num_classes = num_classes

    def shape_input(self, name: str, tensor: Tensor) -> Tensor:
        return matrix(name, tensor, self.num_classes) if name == "preds" else column(name, tensor)

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        kept = not_ignored(target, self.ignore_index)
        classes, bad = labels(target, self.num_classes, kept)
        return floating(preds), classes if kept is None else classes.masked_fill_(~kept, -1), bad

    def batches(self, kept: Mapping[str, Sequence[Tensor]], device: torch.device) -> Batches:
        scores = _or_empty(kept["scores"], (0, self.num_classes), torch.float32, device)
        classes = _or_empty(kept["labels"], (0,), torch.int64, device)
        return Batches(scores, [one.long() for one in classes], self.num_classes)


class LabelScores(Ranked, Labelled):
    """Takes (N, L) scores and labels. It keeps an ignored label as -1."""

    num_classes = 2

    def __init__(self, num_labels: int, average: Average, ignore_index: int | None = None) -> None:
        super().__init__({"scores": retained(), "labels": retained(torch.int8)}, ignore_index)
        self.num_labels, self.average = num_labels, average

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        preds, target = same_shape(self.columns, inputs)
        if preds.shape[1:] != (self.num_labels,):
            raise UsageError(
                f"update(): preds and target must have shape (N, num_labels) = (N, {self.num_labels}), not "
                f"{tuple(preds.shape)}. Give one column for each label, "
                "or create the metric with the num_labels that your data has."
            )
        return preds, target

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        kept, positive = not_ignored(target, self.ignore_index), target != 0
        if kept is None:
            return floating(preds), positive.view(torch.int8), _count_bad_labels(target, positive)
        bad = _count_bad_labels(target, positive & kept)
        return floating(preds), positive.view(torch.int8).masked_fill_(~kept, -1), bad

    def batches(self, kept: Mapping[str, Sequence[Tensor]], device: torch.device) -> Batches:
        scores = _or_empty(kept["scores"], (0, self.num_labels), torch.float32, device)
        marks = _or_empty(kept["labels"], (0, self.num_labels), torch.int8, device)
        batches = Batches(scores, [one.to(torch.int8) for one in marks], self.num_labels)
        return batches.flattened() if self.average == "micro" else batches


def roc_auc(state: MergedState, average: Average = "micro") -> Tensor:
    """Average over the columns that have both positive and negative rows."""
    positives = state["positives"]
    areas = area_under_roc(state["area"], positives, state["negatives"])
    if average == "none":
        return areas
    weights = (positives if average == "weighted" else torch.ones_like(positives)) * ~areas.isnan()
    return (areas.nan_to_num() * weights).sum() / weights.sum()


def average_precision(state: MergedState) -> Tensor:
    if state.numbers["nans"]:
        return state.scalar(torch.nan)
    return state["area"].sum().double() / state["positives"].sum().clamp(min=1)


def _count_bad_labels(target: Tensor, nonzero: Tensor) -> Tensor:
    """Count the labels that are neither 0 nor 1. Comparing the two tensors would copy one to a wider type."""
    if target.dtype == torch.bool:
        return target.new_zeros((), dtype=torch.int64)
    return count_true(nonzero) - count_true(target == 1)


def _or_empty(
    chunks: Sequence[Tensor], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Sequence[Tensor]:
    return [one for one in chunks if len(one)] or [torch.empty(shape, dtype=dtype, device=device)]


def _to_sum(states: Mapping[str, Tensor]) -> Storage:
    """Put tensors in blocks, one for each dtype, which the ranks then add up."""
    blocks = []
    for dtype in dict.fromkeys(one.dtype for one in states.values()):
        alike = {name: one for name, one in states.items() if one.dtype == dtype}
        data = torch.cat([one.reshape(-1) for one in alike.values()])
        blocks.append(Block(data, "sum", {name: one.shape for name, one in alike.items()}))
    return Storage(blocks, {})


def _share(merge: MergeStates, runs: Runs) -> list[Runs]:
    lengths = Block(runs.lengths, "gather", {"lengths": runs.lengths.shape})
    values = RaggedState("values", State([], reduce="gather"), runs.values.device, [runs.values])
    shared = merge(Storage([lengths], {"values": values}))
    return list(map(Runs, shared["values"], shared["lengths"]))


register("roc_auc", LabelledScores, roc_auc, cpu_kernel=_KERNEL)
register(
    "average_precision", partial(LabelledScores, summed_precisions), average_precision, cpu_kernel=_KERNEL
)
register("multiclass_roc_auc", ClassScores, roc_auc, cpu_kernel=_KERNEL)
register("multilabel_roc_auc", LabelScores, roc_auc, cpu_kernel=_KERNEL)
