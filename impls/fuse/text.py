"""The rules for the metrics that count edits between sentences: error rates, and word information.

`EditDistance` has none, since torchmetrics searches only near the diagonal there, and can miss the distance.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from .rule import Attributes, Changes, Rule

if TYPE_CHECKING:
    from ..metrics.edits import Symbols

_EXACT_UP_TO = {torch.float32: 2**24, torch.float64: 2**53}
"""torchmetrics adds up a batch sentence by sentence in floats, which rounds beyond these."""


class WordErrorRate(Rule):
    states: ClassVar[tuple[str, ...]] = ("errors", "total")
    of_words = True

    def __init__(self, metric: Any, device: torch.device) -> None:
        from ..metrics import edits  # Imports rapidfuzz.

        super().__init__(metric, device)
        self._edits = edits
        self.on_cpu = True  # The sentences are, wherever the states may be.
        self.description = f"fused by rapidfuzz (edits of {'words' if self.of_words else 'characters'})"

    def changes(self, attributes: Attributes, preds: Any, target: Any) -> Changes | None:
        preds, target = ([one] if type(one) is str else one for one in (preds, target))
        if not (_are_sentences(preds) and _are_sentences(target) and len(preds) == len(target)):
            return None
        if self.of_words:
            preds, target = self._edits.number_words(preds, target)
        dtype = self.summed_in()
        if sum(map(len, preds)) + sum(map(len, target)) > _EXACT_UP_TO.get(dtype, 0):
            return None
        sums = self.sums(self._edits.count_edits(preds, target), preds, target)
        return dict(zip(self.states, torch.tensor(sums, dtype=dtype, device="cpu").unbind(), strict=True))

    def summed_in(self) -> torch.dtype:
        return torch.float32

    def sums(self, errors: int, preds: "Symbols", target: "Symbols") -> tuple[int, ...]:
        """Return what the batch adds to each state."""
        return errors, sum(map(len, target))

    def examples(self, generator: torch.Generator) -> Iterator[tuple[Any, Any]]:
        yield ["the cat sat", "", "a b c d", "on  the\tmat "], ["The cat sat.", "no", "", " on the\u00a0mat"]
        yield "one sentence alone", "a sentence"
        yield ("b a", "cafe\u0301 \U0001f600"), ("a b", "caf\u00e9 \U0001f601 x")


class CharErrorRate(WordErrorRate):
    of_words = False


class MatchErrorRate(WordErrorRate):
    def sums(self, errors: int, preds: "Symbols", target: "Symbols") -> tuple[int, ...]:
        return errors, _longer_lengths(preds, target)


class WordInfoLost(WordErrorRate):
    states = ("errors", "target_total", "preds_total")

    def summed_in(self) -> torch.dtype:
        return torch.get_default_dtype()

    def sums(self, errors: int, preds: "Symbols", target: "Symbols") -> tuple[int, ...]:
        return errors - _longer_lengths(preds, target), sum(map(len, target)), sum(map(len, preds))


class WordInfoPreserved(WordInfoLost):
    pass


def _are_sentences(given: Any) -> bool:
    """A subclass of `str` may split or compare in its own way, and an iterator can be read only once."""
    return type(given) in (list, tuple) and set(map(type, given)) <= {str}


def _longer_lengths(preds: "Symbols", target: "Symbols") -> int:
    return sum(map(max, map(len, preds), map(len, target)))
