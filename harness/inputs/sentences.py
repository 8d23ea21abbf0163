"""Sentence inputs: a list of predicted strings and a list of true ones, as from a speech recogniser."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle
from string import ascii_lowercase
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from .kind import Change, Columns, LongStream, Params, Perturbations
from .lists import ListInputs
from .saved import Preference

Sentences = list[str]

_SHORT_WORDS = ("a", "i", "an", "at", "to", "on", "the", "cat", "sat", "ran", "then", "cats")
"""The words of scenarios. They are short, since libraries compare sentences letter by letter in Python."""
_VOCABULARY_SIZE = 10_000
_SPACES = ("\t", "  ", "\n", "\u00a0", " ", "\r\n", "\u3000", " \t ", "\u2028")
_LOOKALIKES = (
    ("caf\u00e9", "cafe\u0301"),  # One accent, as part of its letter and as a character of its own.
    ("Cat", "cat"),
    ("\u0141", "A"),  # These two pairs are equal in their low 8 and 16 bits.
    ("\U00020041", "A"),
    ("\U0001f600", "\U0001f601"),  # These have the same first half in UTF-16.
    ("\ufb01n", "fin"),
    ("a\u200bb", "a b"),  # A zero-width space is no white space.
)


class SentenceInputs(ListInputs):
    name = "sentences"
    has_tensors = False
    saved_forms: ClassVar[Preference] = (("names",),)
    saved_as_text = True
    takes_lone_rows = True
    most_rows = 10_007

    def row_names(self, dims: tuple[int, ...]) -> tuple[str, str]:
        return "sentence", "word"

    def draw_rows(self, rng: Generator, rows: int, length: int, params: Params) -> Columns:
        """Draw words by Zipf's law. The predictions have a word error rate of about 0.15."""
        shares = 1 / np.arange(1, _VOCABULARY_SIZE + 1)
        return _transcripts(rng, _vocabulary(), shares / shares.sum(), np.full(rows, length), 0.15)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        lengths = rng.integers(1, 4 + round(3 * tilt), rows)
        return _transcripts(rng, _SHORT_WORDS, None, lengths, 0.2 + 0.5 * tilt)

    def as_rows(self, argument: Any) -> Any:
        if isinstance(argument, np.ndarray) and argument.dtype.kind == "U":
            argument = argument.tolist()
        return [argument] if isinstance(argument, str) else super().as_rows(argument)

    def row_size(self, num_classes: int | None) -> int:
        return 4

    def perturbations(self) -> Perturbations:
        return {
            "perfect": [lambda preds, target: (target, target), _all_wrong],
            "sorted": [_shortest_first],
            "extreme-last": [_worst_last],
            "empty-rows": [_some_empty, _emptied(0), _emptied(1), _emptied(0, 1)],
            "white-space": [_odd_spaces],
            "unicode": [_translated(str.maketrans("atcn", "\u00e4\u4e2d\U0001f600\u0436")), _lookalikes],
            "long-rows": [_long_sentences],
        }

    def long_stream(self, params: Params) -> LongStream:
        """Long sentences are paired with empty ones, so that even a slow library compares them quickly."""
        words = 1 << 16
        long = " ".join("a" * words)
        # There are twice as many characters as words, so twice as many single rows are needed to show.
        singles = [(["a"], ["a"]), (["a"], [""]), (["b"], [""])]
        return LongStream(([""], [long]), ([long], [""]), singles, repeats=5000, terms=words)


@cache
def _vocabulary() -> Sentences:
    """Make up words of 1 to 12 letters, of which the frequent ones are the shorter."""
    rng = np.random.default_rng(0)
    lengths = rng.poisson(np.log2(np.arange(2, _VOCABULARY_SIZE + 2)) * 0.45 + 0.5).clip(0, 11) + 1
    return ["".join(ascii_lowercase[at] for at in rng.integers(26, size=length)) for length in lengths]


def _transcripts(rng: Generator, words: Sequence[str], shares: Any, lengths: Any, mistakes: float) -> Columns:
    """Draw true sentences and predict them. Half of the mistakes replace a word; others drop or add one."""
    true, others = ([words[at] for at in rng.choice(len(words), lengths.sum(), p=shares)] for _ in range(2))
    chances = [1 - mistakes, mistakes / 2, mistakes / 4, mistakes / 4]
    outcomes = rng.choice(4, len(true), p=chances)
    heard = [
        (word, other, "", f"{word} {other}")[outcome]
        for word, other, outcome in zip(true, others, outcomes, strict=True)
    ]
    spans = [slice(end - length, end) for end, length in zip(np.cumsum(lengths), lengths, strict=True)]
    return tuple([" ".join(filter(None, column[span])) for span in spans] for column in (heard, true))


def _all_wrong(preds: Sentences, target: Sentences) -> Columns:
    """Predict more than there is, so that the error rate is above 1."""
    return ["z " * (len(one) + 1) + "z" for one in target], target


def _shortest_first(preds: Sentences, target: Sentences) -> Columns:
    order = sorted(range(len(target)), key=lambda row: len(target[row]))
    return [preds[row] for row in order], [target[row] for row in order]


def _worst_last(preds: Sentences, target: Sentences) -> Columns:
    return [*preds[:-1], "z " * 40 + "z"], target


def _some_empty(preds: Sentences, target: Sentences) -> Columns:
    return tuple(
        ["" if row % step == 0 else one for row, one in enumerate(column)]
        for step, column in ((3, preds), (4, target))
    )


def _emptied(*places: int) -> Change:
    return lambda *columns: tuple([""] * len(one) if at in places else one for at, one in enumerate(columns))


def _odd_spaces(preds: Sentences, target: Sentences) -> Columns:
    spaces = cycle(_SPACES)

    def spaced(row: int, sentence: str) -> str:
        if row % 7 == 6:
            return next(spaces)
        ends = next(spaces) if row % 2 else ""
        return ends + "".join(next(spaces) if letter == " " else letter for letter in sentence) + ends

    return tuple(
        [spaced(row, one) for row, one in enumerate(column, at)] for at, column in enumerate((preds, target))
    )


def _translated(table: dict[int, int]) -> Callable[..., Columns]:
    return lambda *columns: tuple([one.translate(table) for one in column] for column in columns)


def _lookalikes(*columns: Sentences) -> Columns:
    return tuple(
        [f"{sentence} {pair[side]}" for sentence, pair in zip(column, cycle(_LOOKALIKES))]
        for side, column in enumerate(columns)
    )


def _long_sentences(preds: Sentences, target: Sentences) -> Columns:
    """Make one pair of over 64 words, and one with over 255 errors."""
    joined = [" ".join(column * (65 // len(column) + 1))[:400] for column in (preds, target)]
    far_apart = " ".join("xyz" * 90), " ".join("abcd" * 70)
    return tuple(
        [joined[side], far_apart[side], *one[2:]][: len(one)] for side, one in enumerate((preds, target))
    )
