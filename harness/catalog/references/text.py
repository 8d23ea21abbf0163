"""References for error rates: the edits that turn predicted sentences into the true ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import UsageError
from ...judge.expectation import Expectation


def wer(preds: Any, target: Any) -> Expectation:
    return _error_rate(preds, target, str.split, "words")


def cer(preds: Any, target: Any) -> Expectation:
    return _error_rate(preds, target, list, "characters")


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the fewest insertions, deletions and substitutions, by Wagner and Fischer's table, row by row."""
    shorter, longer = sorted((first, second), key=len)
    numbers = {token: number for number, token in enumerate(dict.fromkeys(longer))}
    across = np.array([numbers[token] for token in longer])
    row = steps = np.arange(len(longer) + 1)
    for token in shorter:
        below = row + 1
        below[1:] = np.minimum(below[1:], row[:-1] + (across != numbers.get(token, -1)))
        # A cell is also reached from any cell to its left, for one insertion a step.
        row = np.minimum.accumulate(below - steps) + steps
    return int(row[-1])


def _error_rate(preds: Any, target: Any, tokens: Callable[[str], list[str]], unit: str) -> Expectation:
    errors = length = 0
    pairs = zip(_sentences("preds", preds), _sentences("target", target), strict=True)
    for (predicted, true), copies in Counter(pairs).items():
        errors += copies * edit_distance(tokens(predicted), tokens(true))
        length += copies * len(tokens(true))
    if not length:
        return Expectation(np.inf if errors else np.nan, undefined=f"the true sentences have no {unit}")
    return Expectation(errors / length)


def _sentences(name: str, column: Any) -> list[str]:
    if not isinstance(column, list):
        raise UsageError(f"{name} must be a list of strings, not a {type(column).__name__}")
    for row, one in enumerate(column):
        if not isinstance(one, str):
            raise UsageError(f"{name}[{row}] must be a string, not a {type(one).__name__}")
    return column
