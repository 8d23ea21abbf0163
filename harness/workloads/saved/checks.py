"""Refuses saved rows that are not inputs of their kind, and gives the rest the form that `update()` takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...inputs.kinds import Arrays, InputKind

# One stray large label would otherwise ask for terabytes of one-hot scores.
MOST_ONE_HOT_SCORES = 1 << 29


@dataclass(frozen=True)
class SavedColumn:
    """One input as the file has it."""

    name: str
    values: NDArray[Any]
    lines: Sequence[int] | None = None
    """For a table, the line of the file that each row is on."""

    def refuse(self, bad: NDArray[np.bool_], rule: str) -> None:
        """Raise for the first value that is `bad`, if any is."""
        if not bad.any():
            return
        index = np.unravel_index(np.argmax(bad), bad.shape)
        value = self.values[index]
        shown = f"{value:.10g}" if value.ndim == 0 else f"a row that sums to {value.sum():.4g}"
        if self.lines is None:
            raise UsageError(f"{self.name}[{', '.join(map(str, index))}] is {shown}, but {rule}")
        raise UsageError(f"line {self.lines[int(index[0])]}: {self.name} is {shown}, but {rule}")

    def flat(self) -> "SavedColumn":
        if self.values.shape[1:] not in ((), (1,)):
            raise UsageError(f"{self.name} must have one value a row, but its shape is {self.values.shape}")
        return SavedColumn(self.name, self.values.reshape(-1), self.lines)

    def floats(self) -> NDArray[Any]:
        """In the file's precision and this machine's byte order; whole numbers become float64."""
        dtype = self.values.dtype
        return np.ascontiguousarray(self.values, f"f{min(dtype.itemsize, 8) if dtype.kind == 'f' else 8}")

    def labels(self, classes: int | None, advice: str = "") -> NDArray[np.int64]:
        flat = self.flat()
        values = flat.floats()
        span = "from 0" if classes is None else f"from 0 to {classes - 1}"
        outside = (values < 0) | (values >= np.float64(classes or MOST_ONE_HOT_SCORES))
        flat.refuse(outside | (values != np.floor(values)), f"labels are whole numbers {span}{advice}")
        return values.astype(np.int64)


def check(columns: Sequence[SavedColumn], kind: InputKind, num_classes: int | None) -> Arrays:
    for column in columns:
        if column.values.dtype.kind not in "biuf":
            raise UsageError(f"{column.name} must hold real numbers, not {column.values.dtype}")
        if column.values.ndim == 0:
            raise UsageError(f"{column.name} is a single number, where there must be one for each row")
    shortest, *_, longest = sorted([*columns, columns[0]], key=lambda column: len(column.values))
    if len(shortest.values) != len(longest.values):
        raise UsageError(
            f"{longest.name} has {len(longest.values)} rows and {shortest.name} has {len(shortest.values)}, "
            f"so {longest.name}[{len(shortest.values)}] is the first without a partner"
        )
    if not all(column.values.size for column in columns):
        raise UsageError("there are no rows")
    for column in columns:
        # With a NaN in the rows most results are NaN, and every implementation would pass.
        column.refuse(np.isnan(column.values), "every row needs its values. Fill it in or drop the row.")
        if kind.name != "classification":  # A logit of -inf is how a class is masked.
            column.refuse(np.isinf(column.values), "values must be finite")
    return _convert(columns, kind.name, num_classes)


def _convert(columns: Sequence[SavedColumn], kind: str, num_classes: int | None) -> Arrays:
    first, *others = columns
    if kind == "classification":
        return _classification(first, others[0], num_classes)
    if kind == "probabilities":
        rows = _per_class(first, num_classes)
        first.refuse(
            (rows < 0) | (rows > 1), "probabilities are from 0 to 1. For logits, save their softmax."
        )
        # Loose enough for probabilities that were rounded to be saved.
        first.refuse(np.abs(rows.sum(axis=1, dtype=np.float64) - 1) > 0.05, "probabilities sum to 1")
        return (rows,)
    first = first.flat()
    if kind == "ranking":
        outside = (first.values < 0) | (first.values > 1)
        first.refuse(outside, "ranking scores are from 0 to 1. For logits, save their sigmoid.")
        return first.floats(), others[0].labels(2)
    return first.floats(), *((other if kind == "examples" else other.flat()).floats() for other in others)


def _classification(preds: SavedColumn, target: SavedColumn, num_classes: int | None) -> Arrays:
    if preds.values.shape[1:] not in ((), (1,)):
        scores = _per_class(preds, num_classes)
        return scores, target.labels(scores.shape[1])
    advice = ". Save a score for each class, or use this column with roc_auc or average_precision."
    chosen, true = preds.labels(num_classes, advice), target.labels(num_classes)
    if num_classes is None:
        most = max(MOST_ONE_HOT_SCORES // len(true), 2)
        preds.flat().refuse(chosen >= most, "so many classes would not fit in memory")
        target.flat().refuse(true >= most, "so many classes would not fit in memory")
        num_classes = max(int(chosen.max()), int(true.max()), 1) + 1
    # Every implementation takes scores, and not every library takes predicted labels.
    scores = np.zeros((len(true), num_classes), dtype=np.float32)
    scores[np.arange(len(true)), chosen] = 1
    return scores, true


def _per_class(column: SavedColumn, num_classes: int | None) -> NDArray[Any]:
    shape = column.values.shape
    if len(shape) != 2 or shape[1] < 2:
        raise UsageError(
            f"{column.name} must have shape (rows, classes), with 2 classes or more, not {shape}"
        )
    if num_classes not in (None, shape[1]):
        raise UsageError(f"{column.name} has {shape[1]} classes, but num_classes is {num_classes}")
    return column.floats()
