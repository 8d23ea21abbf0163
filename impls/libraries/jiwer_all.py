"""Adapts jiwer, which has functions and no metric objects. It is an optional extra."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist

import metricbench as mb

from .pickling import pickled_by_name


@pickled_by_name
class JiwerErrorRate:
    """Sums jiwer's counts over batches, and over ranks in one all-reduce."""

    def __init__(self, ctx: mb.Context, of_words: bool) -> None:
        self.ctx, self.of_words = ctx, of_words
        self.reset()

    def reset(self) -> None:
        self.errors = self.total = 0

    def update(self, preds: Any, target: Any) -> None:
        import jiwer

        split: Any = split_words if self.of_words else split_characters
        found = jiwer.process_words(target, preds, split, split)
        self.errors += found.substitutions + found.deletions + found.insertions
        self.total += found.substitutions + found.deletions + found.hits

    def compute(self) -> torch.Tensor:
        sums = torch.tensor([self.errors, self.total], device=self.ctx.device)
        if self.ctx.world_size > 1:
            dist.all_reduce(sums, group=self.ctx.group)
        return sums[0].double() / sums[1]


def split_words(sentences: list[str]) -> list[list[str]]:
    """jiwer's own transform is slower, and does not split at a single tab or line break."""
    return [sentence.split() for sentence in sentences]


def split_characters(sentences: list[str]) -> list[list[str]]:
    """jiwer's own transform also strips the white space at both ends."""
    return [list(sentence) for sentence in sentences]


def error_rate(ctx: mb.Context, of_words: bool) -> Any:
    try:
        import jiwer  # noqa: F401
    except ImportError as error:
        raise mb.Unsupported(f"jiwer cannot be imported ({error}). Install it: pip install jiwer") from error
    return JiwerErrorRate(ctx, of_words)


_register = partial(mb.implementation, name="jiwer", subgroups=True)
_register("wer")(partial(error_rate, of_words=True))
_register("cer")(partial(error_rate, of_words=False))
