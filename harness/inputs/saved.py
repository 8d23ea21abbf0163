"""Checks the columns of saved predictions, and names the row or line of the file that is wrong."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError

# One stray large label would otherwise ask for terabytes of one-hot scores.
MOST_ONE_HOT_SCORES = 1 << 29
_LARGEST_VOCABULARY = 1 << 20
_OFTEN_IGNORED = (-100, -1, 255)
_BINARY_METRICS = "--metric binary_accuracy, binary_f1, roc_auc or average_precision"

MISSING = re.compile(r"|n/?a|nan|null|<na>|\?+|-{2,}|[–—]|#n/a|#[\w/]+[!?]|#{2,}", re.IGNORECASE)
"""What people and programs write for a missing value. It is never taken for the name of a class."""

Form = Literal["names", "labels", "probabilities", "scores", "class probabilities", "class scores"]
"""What a column holds: text, whole numbers, numbers from 0 to 1 or any others; or several of those a row."""
Preference = tuple[tuple[Form, ...], ...]
"""The forms that suit an input, the best first. Those in one tuple suit it alike."""
LABELS: tuple[Form, ...] = ("labels", "names")
PER_CLASS: tuple[Form, ...] = ("class probabilities", "class scores")
NUMBERS: Preference = (("labels", "probabilities", "scores"), PER_CLASS)


@dataclass(frozen=True)
class OneHot:
    """Predicted labels that stand for an array of one-hot scores. Only the rows that are indexed are made."""

    labels: NDArray[np.int64]
    classes: int
    dtype: ClassVar = np.dtype(np.float32)

    @classmethod
    def of(
        cls, preds: "SavedColumn", target: "SavedColumn", classes: int | None, ignored: int | None
    ) -> Self:
        """Check the predicted labels. Without `classes`, the largest label of either column sets it."""
        _refuse_scores(preds, target, ignored)
        chosen, true = preds.labels(classes, advice="."), target.labels(classes, ignored)
        true = np.where(true == ignored, 0, true)
        if classes is None:
            most = max(MOST_ONE_HOT_SCORES // true.size, _LARGEST_VOCABULARY // true[0].size)
            too_many = "a label this large means more classes than would fit in memory"
            preds.refuse(chosen >= most, too_many)
            target.refuse(true >= most, too_many)
        return cls(chosen, classes or max(int(chosen.max()), int(true.max()), 1) + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.classes, *self.labels.shape[1:]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> NDArray[np.float32]:
        chosen = self.labels[rows]
        scores = np.zeros((len(chosen), *self.shape[1:]), self.dtype)
        np.put_along_axis(scores, chosen[:, None], 1, axis=1)
        return scores


@dataclass(frozen=True)
class SavedColumn:
    """One argument of `update()` for all rows, as a file holds it."""

    name: str
    values: NDArray[Any]
    lines: Sequence[int] | None = None
    """For a table, the line of the file that each row is on."""

    @property
    def has_names(self) -> bool:
        return self.values.dtype.kind == "U"

    @property
    def has_probabilities(self) -> bool:
        return bool(((self.values >= 0) & (self.values <= 1)).all() and has_fractions(self.values))

    def refuse(self, bad: NDArray[np.bool_], rule: str) -> None:
        """Raise `UsageError` for the first value that is `bad`, if any is, with the `rule` that it breaks."""
        if not bad.any():
            return
        index = np.unravel_index(np.argmax(bad), bad.shape)
        value = self.values[index]
        if self.has_names:
            shown = repr(str(value)[:40])
        else:
            shown = f"{value:.10g}" if value.ndim == 0 else f"a row that sums to {value.sum():.4g}"
        if self.lines is None:
            raise UsageError(f"{self.name}[{', '.join(map(str, index))}] is {shown}, but {rule}")
        raise UsageError(f"line {self.lines[int(index[0])]}: {self.name} is {shown}, but {rule}")

    def finite(self) -> "SavedColumn":
        self.refuse(np.isinf(self.values), "values must be finite")
        return self

    def flat(self) -> "SavedColumn":
        if self.values.shape[1:] not in ((), (1,)):
            raise UsageError(
                f"{self.name} must have one value in each row, but its shape is {self.values.shape}"
            )
        return self.holding(self.values.reshape(-1))

    def holding(self, values: NDArray[Any]) -> "SavedColumn":
        return SavedColumn(self.name, values, self.lines)

    def floats(self) -> NDArray[Any]:
        """Return floats in the file's precision and this machine's byte order. Integers become float64."""
        dtype = self.values.dtype
        return np.ascontiguousarray(self.values, f"f{min(dtype.itemsize, 8) if dtype.kind == 'f' else 8}")

    def labels(self, classes: int | None, ignored: int | None = None, advice: str = "") -> NDArray[np.int64]:
        values = self.floats()
        span = "from 0" if classes is None else f"from 0 to {classes - 1}"
        outside = (values < 0) | (values >= np.float64(classes or MOST_ONE_HOT_SCORES))
        bad = (outside | (values != np.floor(values))) & (values != ignored)
        if not advice and bad.any() and self.has_probabilities:
            advice = ". These are probabilities: choose the true labels with --column target=NAME."
        if not advice and ignored is None and np.isin(values[bad], _OFTEN_IGNORED).all():
            advice = ". If this label marks rows to leave out, set the metric's ignore_index to it."
        self.refuse(bad, f"labels are whole numbers {span}{advice}")
        return values.astype(np.int64)

    def per_class(self, num_classes: int | None, axis: int = 1) -> NDArray[Any]:
        """Return the values as floats, which have their classes along `axis`."""
        shape = self.values.shape
        if len(shape) < 2 or shape[axis] < 2:
            raise UsageError(
                f"{self.name} must have shape (rows, classes), with 2 classes or more, not {shape}"
            )
        if num_classes not in (None, shape[axis]):
            raise UsageError(f"{self.name} has {shape[axis]} classes, but num_classes is {num_classes}")
        return self.floats()

    def from_0_to_1(self, what: str, of_logits: str) -> "SavedColumn":
        outside = (self.values < 0) | (self.values > 1)
        self.refuse(outside, f"{what} are from 0 to 1. For logits, save their {of_logits}.")
        return self

    def probabilities(self, num_classes: int | None) -> NDArray[Any]:
        rows = self.finite().from_0_to_1("probabilities", "softmax").per_class(num_classes)
        # Loose enough for probabilities that were rounded to be saved.
        wrong = np.abs(rows.sum(axis=1, dtype=np.float64) - 1) > 0.05
        self.holding(np.moveaxis(self.values, 1, -1)).refuse(wrong, "probabilities sum to 1")
        return rows


def has_fractions(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool((values > np.floor(values)).any())


def _refuse_scores(preds: SavedColumn, target: SavedColumn, ignored: int | None) -> None:
    """Refuse predictions that are no labels, say what they are, and name the metrics that take them."""
    fractions = preds.floats() != np.floor(preds.floats())
    true = target.floats()[target.values != ignored]
    if preds.has_probabilities:
        advice = f"The column holds probabilities, which binary metrics take: {_BINARY_METRICS}"
        if (true > 1).any():
            advice = (
                "The column holds one probability for each row, which suits only two classes, "
                "and the true labels have more than two"
            )
    elif has_fractions(true):
        advice = "Real numbers suit regression metrics, such as --metric mse"
    else:
        advice = (
            f"For logits, save their sigmoid and use {_BINARY_METRICS}. "
            "For the predictions of a regression, use --metric mse"
        )
    otherwise = "Otherwise save the predicted labels, or a score for each class."
    preds.refuse(fractions, f"predicted labels are whole numbers. {advice}. {otherwise}")


Parts = list[list[SavedColumn]]
"""The columns of a file: once, or for each batch if their shapes differ."""


def check_columns(columns: Sequence[SavedColumn], *, names: bool = False) -> None:
    """Raise `UsageError` unless the columns hold numbers, or `names`, none missing, in as many rows each."""
    for column in columns:
        if column.values.dtype.kind not in "biuf" and not (names and column.has_names):
            held = "text" if column.has_names else column.values.dtype
            raise UsageError(f"{column.name} must hold real numbers, not {held}")
        if column.values.ndim == 0:
            raise UsageError(f"{column.name} is a single number, but it must hold one for each row")
    shortest, *_, longest = sorted([*columns, columns[0]], key=lambda column: len(column.values))
    if len(shortest.values) != len(longest.values):
        raise UsageError(
            f"{longest.name} has {len(longest.values)} rows and {shortest.name} has {len(shortest.values)}, "
            f"so {longest.name}[{len(shortest.values)}] is the first without a partner"
        )
    if not all(column.values.size for column in columns):
        raise UsageError("there are no rows")
    for column in columns:
        if column.has_names:
            marks = [name for name in np.unique(column.values).tolist() if MISSING.fullmatch(name)]
            missing = np.isin(column.values, marks)
        else:  # With a NaN in the rows most results are NaN, and every implementation would pass.
            missing = np.isnan(column.values)
        column.refuse(missing, "no value may be missing. Fill it in or drop the row.")
