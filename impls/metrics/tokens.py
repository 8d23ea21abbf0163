"""Metrics of a language model's logits, which have the vocabulary as their last dimension."""

from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState
from .base import Kernel, Labelled, count, total
from .classification import hit_rate
from .inputs import as_given, count_true, floating, labels, not_ignored, only, same_rows
from .table import register


class Tokens(Labelled):
    """Takes (B, T, V) logits and (B, T) labels, or other leading dimensions. V is read from each batch."""

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        logits, target = same_rows(self.columns, inputs, as_given)
        if logits.shape[:-1] != target.shape or logits.shape[-1] < 2:
            raise UsageError(
                f"update(): preds has shape {tuple(logits.shape)} and target {tuple(target.shape)}. "
                "Give (B, T, V) logits, for a vocabulary of 2 or more, and (B, T) labels."
            )
        return logits, target


class TokenHits(Tokens):
    kernel = Kernel("Hits", "classes", "tokens")

    def __init__(self, ignore_index: int | None) -> None:
        super().__init__({"hits": count()}, ignore_index)

    def measure(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        kept = not_ignored(target, self.ignore_index)
        actual, bad = labels(target, logits.shape[-1], kept)
        return count_true(only(kept, floating(logits).max(-1).indices == actual)), bad


class LogLoss(Tokens):
    """Sums the negative logarithm of each label's probability, which is taken in float32 at least."""

    kernel = Kernel("LogLoss", "classes", "tokens")

    def __init__(self, ignore_index: int | None) -> None:
        super().__init__({"total": total()}, ignore_index)

    def measure(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        kept = not_ignored(target, self.ignore_index)
        actual, bad = labels(target, logits.shape[-1], kept)
        logits = floating(logits)
        logarithms = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        own = logarithms.gather(-1, actual.unsqueeze(-1)).squeeze(-1).double()
        return -(own if kept is None else own.where(kept, 0.0)).sum(), bad


def perplexity(state: MergedState) -> Tensor:
    return (state["total"] / state.numbers["rows"]).exp()


register("perplexity", LogLoss, perplexity, fused=True, higher_is_better=False)
register("token_accuracy", TokenHits, hit_rate, fused=True)
