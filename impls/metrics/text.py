"""Error rates of predicted sentences: `wer` counts edits of words, and `cer` those of characters."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState
from .base import ListStatistic, count
from .table import register


class EditCounts(ListStatistic):
    """Sums the edit distances and the true lengths. The strings are on the host, whatever the device is."""

    computed_by = "rapidfuzz"

    def __init__(self, *, of_words: bool) -> None:
        from . import edits  # Imports rapidfuzz.

        super().__init__({"errors": count(), "total": count()})
        self._number_words = edits.number_words if of_words else None
        self._count_edits = edits.count_edits

    def check_rows(self, name: str, rows: Any) -> list[Any]:
        rows = rows.tolist() if isinstance(rows, np.ndarray) else rows
        sentences = [rows] if isinstance(rows, str) else super().check_rows(name, rows)
        if not all(issubclass(kind, str) for kind in set(map(type, sentences))):
            row = next(row for row, one in enumerate(sentences) if not isinstance(one, str))
            raise UsageError(
                f"update(): {name}[{row}] is a {type(sentences[row]).__name__}. Give each sentence as one "
                "string: decode its tokens, or join its words with spaces."
            )
        return sentences

    def measure(self, preds: Any, target: Any) -> tuple[int, int]:
        if self._number_words:
            preds, target = self._number_words(preds, target)
        return self._count_edits(preds, target), sum(map(len, target))


def error_rate(state: MergedState) -> Tensor:
    return state["errors"].double() / state["total"]


register("wer", partial(EditCounts, of_words=True), error_rate, higher_is_better=False)
register("cer", partial(EditCounts, of_words=False), error_rate, higher_is_better=False)
