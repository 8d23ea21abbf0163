"""Numbers the classes of a file that names them, alike in its targets, predicted labels and scores."""

from collections import Counter
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...inputs import InputKind
from ...inputs.kind import Params
from ...inputs.saved import SavedColumn, has_fractions
from . import names
from .choice import Choice
from .names import Family, quoted

_MOST_SHOWN = 10
_BY_COLUMNS = "in the order of the score columns"
_BY_PREDICTED = "in the order that makes the scores match the predicted labels"
_SORTED = "in sorted order"
_ASSUMED = "in sorted order. The scores are assumed to be in that order too"

Numbering = tuple[list[str], str]
"""The classes in the order of their numbers, and how that order was found."""


def number_classes(
    columns: list[SavedColumn], choice: Choice, kind: InputKind, params: Params
) -> tuple[list[SavedColumn], list[str]]:
    """Return the columns with numbers in place of class names, and notes that state the numbering."""
    family = choice.inputs[0].family
    if not kind.class_names:
        return _aligned(columns, family, choice.inputs[-1].family), []
    preds, target = columns
    ignored, binary = params.get("ignore_index"), kind.binary_labels
    if family and family.numbered and not _counts_from_zero(family):
        target = _numbers_as_names(target, family, ignored)
    notes = []
    if target.has_names or preds.has_names:
        classes, how = _numbering(preds, target, choice, binary, ignored)
        if how == _ASSUMED or (binary and how.startswith(_SORTED)):
            _require_sortable(classes)
        notes = _stated(classes, how)
        if len(classes) > (limit := 2 if binary else params.get("num_classes") or len(classes)):
            rule = (
                "binary metrics take two. Use --metric accuracy or f1"
                if binary
                else f"num_classes is {limit}"
            )
            raise UsageError(f"there are {len(classes)} classes ({quoted(classes)}), but {rule}.")
        if binary and family and not _counts_from_zero(family):
            spelt = names.same_classes(family.classes.values(), classes)
            preds = preds.holding(
                preds.values[:, np.argsort([classes.index(spelt[n]) for n in family.classes.values()])]
            )
        preds, target = (
            _numbered(one, classes, ignored) if one.has_names else one for one in (preds, target)
        )
    elif family and not family.numbered:
        preds, numbering = _ordered_as_labels(preds, family, choice.predicted)
        notes = _stated(*numbering)
    if binary and family:
        if len(family.classes) != 2:
            raise UsageError(
                f"{preds.name} give {len(family.classes)} scores for each row, but binary metrics take one."
            )
        preds = preds.holding(preds.values[:, 1])
    if binary and notes:
        notes[0] += " Binary metrics treat class 1 as the positive one."
    elif binary and family:
        notes = [
            f"binary metrics read preds from the second column of {quoted([family.pattern])}, which is the "
            "score of class 1."
        ]
    return [preds, target], notes


def _numbering(
    preds: SavedColumn, target: SavedColumn, choice: Choice, binary: bool, ignored: object
) -> Numbering:
    family = choice.inputs[0].family
    one_a_row = preds.values.shape == target.values.shape or preds.values.size == len(preds.values)
    if (
        preds.has_names != target.has_names
        and one_a_row
        and (preds.has_names or not has_fractions(preds.values))
    ):
        text, numbers = (preds, target) if preds.has_names else (target, preds)
        raise UsageError(
            f"{text.name} holds class names and {numbers.name} numbers, and nothing says which number is "
            "which class. Save both as names or both as numbers, or choose other columns with --column."
        )
    true = _distinct(target, ignored)
    if preds.has_names:
        predicted = _distinct(preds, ignored)
        if not (shared := names.same_classes(predicted, true)):
            raise UsageError(
                f"{preds.name} ({quoted(predicted, 3)}) and {target.name} ({quoted(true, 3)}) "
                "have no class in common."
            )
        return sorted({*true, *(name for name in predicted if name not in shared)}), _SORTED
    if one_a_row:
        return _positive_last(preds, true, choice) if binary else (true, _SORTED)
    if family and not _counts_from_zero(family):
        classes = list(family.classes.values())
        return (sorted(classes), _SORTED) if binary and not family.numbered else (classes, _BY_COLUMNS)
    width = preds.values.shape[1]
    if choice.class_list and len(set(choice.class_list)) == width:
        return choice.class_list, "as the file lists them"
    if shown := _by_predicted(preds.values, choice.predicted, true):
        return shown, _BY_PREDICTED
    if len(true) != width:
        way_out = (
            "Name each column after its class, as in score_cat"
            if family
            else 'Save the names of the classes, in order, as an array "classes"'
        )
        raise UsageError(
            f"{preds.name} has the scores of {width} classes, but {target.name} names {len(true)} classes, "
            f"so it is unknown which score belongs to which class. {way_out}."
        )
    return true, _ASSUMED


def _require_sortable(classes: list[str]) -> None:
    """Refuse names whose order depends on letters that are not UTF-8. Each code page has its own order."""
    starts = [name[: found.start()] for name in classes if (found := names.UNDECODED.search(name))]
    if len(set(starts)) < len(starts):
        raise UsageError(
            f"the class names {quoted(classes)} are not UTF-8, so their sorted order is unknown, and that "
            f"order decides which class a score belongs to. {names.SAVE_AS_UTF8}"
        )


def _positive_last(scores: SavedColumn, true: list[str], choice: Choice) -> Numbering:
    """Order two classes so that the one whose score the file holds is class 1."""
    name = choice.inputs[0].name
    families = names.named_families([name])
    spelt = names.same_classes([*families[0].classes.values()] if families else [name], true)
    if spelt and len(true) > 1:
        return sorted(
            true, key=lambda one: one in spelt.values()
        ), f"since the name {scores.name} says which class it scores"
    if len(true) < 2:
        raise UsageError(
            f"the targets are all {quoted(true)}, and nothing says whether that is the positive class. "
            "Save the targets as 0 or 1."
        )
    if choice.predicted is not None and choice.predicted.size == scores.values.size and len(true) == 2:
        predicted, values = choice.predicted.ravel(), scores.values.ravel()
        spelled = {same: one for one, same in names.same_classes(np.unique(predicted).tolist(), true).items()}
        for low, high in (true, true[::-1]) if len(spelled) == 2 else ():
            if values[predicted == spelled[low]].max() < values[predicted == spelled[high]].min():
                return [low, high], _BY_PREDICTED
    return true, f"in sorted order. {scores.name} is assumed to be the score of the second class"


def _by_predicted(
    scores: NDArray[Any], predicted: NDArray[Any] | None, true: Sequence[Any]
) -> list[Any] | None:
    """Find each column's class from the label predicted where it is highest. Return None if that fails."""
    if predicted is None or scores.ndim != 2 or predicted.shape != scores.shape[:1]:
        return None
    clear = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) == 1
    pairs = set(zip(scores.argmax(axis=1)[clear].tolist(), predicted[clear].tolist(), strict=True))
    found = dict(pairs)
    if not len(pairs) == len(found) == len(set(found.values())):
        return None
    spelled = names.same_classes(found.values(), true) if predicted.dtype.kind == "U" else {}
    found = {place: spelled.get(label, label) for place, label in found.items()}
    # A class that is never predicted has the column that is left. Several leave the order open.
    others = [label for label in true if label not in found.values()]
    if len(found) + len(others) != scores.shape[1]:
        return None
    order = [found[place] if place in found else others.pop(0) for place in range(scores.shape[1])]
    if len(order) - len(found) > 1 and order != sorted(order):
        raise UsageError(
            "the scores are not in the sorted order of their classes, and some classes are never "
            "predicted. Name each column after its class."
        )
    return order if len(order) - len(found) < 2 else None


def _ordered_as_labels(
    preds: SavedColumn, family: Family, predicted: NDArray[Any] | None
) -> tuple[SavedColumn, Numbering]:
    """Order named scores as numbered targets need them."""
    classes = list(family.classes.values())
    if not (labels := _by_predicted(preds.values, predicted, range(len(classes)))):
        return preds, (classes, f"{_BY_COLUMNS}. The labels are assumed to be numbered in the same way")
    order = np.argsort(labels)
    return preds.holding(preds.values[:, order]), ([classes[place] for place in order], _BY_PREDICTED)


def _aligned(columns: list[SavedColumn], scores: Family | None, labels: Family | None) -> list[SavedColumn]:
    """Put multilabel targets, which have a column for each class too, in the order of the scores."""
    if len(columns) < 2 or not scores or not labels:
        return columns
    spelt = list(labels.classes.values())
    same = names.same_classes(scores.classes.values(), spelt)
    if not len(same) == len(spelt) == len(scores.classes):
        raise UsageError(f"{columns[0].name} and {columns[1].name} are not named after the same classes.")
    order = [spelt.index(same[name]) for name in scores.classes.values()]
    return [columns[0], columns[1].holding(columns[1].values[:, order])]


def _counts_from_zero(family: Family) -> bool:
    return list(family.classes.values()) == list(map(str, range(len(family.classes))))


def _numbers_as_names(target: SavedColumn, family: Family, ignored: object) -> SavedColumn:
    """Let scores such as p1, p2, p3 name their classes, if the labels show that they are numbered alike."""
    numbers = list(map(int, family.classes.values()))
    used = set() if target.has_names else set(np.unique(target.values).tolist()) - {ignored}
    if len(set(numbers)) < len(numbers) or not used <= set(numbers) or max(used, default=0) < len(numbers):
        raise UsageError(
            f"the scores {quoted([family.pattern])} must be numbered from 0 to {len(numbers) - 1}, "
            "or as the labels are"
        )
    return target.holding(target.values.astype(np.int64).astype(str))


def _distinct(column: SavedColumn, ignored: object) -> list[str]:
    return [name for name in np.unique(column.values).tolist() if ignored is None or name != str(ignored)]


def _numbered(column: SavedColumn, classes: list[str], ignored: Any) -> SavedColumn:
    distinct, inverse = np.unique(column.values, return_inverse=True)
    numbers = {name: number for number, name in enumerate(classes)}
    if len(numbers) < len(classes):
        twice = quoted([Counter(classes).most_common()[0][0]])
        raise UsageError(f"two columns of scores belong to the class {twice}. Remove one.")
    found = {name: numbers[same] for name, same in names.same_classes(distinct.tolist(), numbers).items()}
    found |= {} if ignored is None else {str(ignored): ignored}
    values = np.array([found.get(name, np.nan) for name in distinct.tolist()])[inverse].reshape(
        column.values.shape
    )
    column.refuse(
        np.isnan(values), f"the scores are for the classes {quoted(classes)}. Spell each class one way."
    )
    return column.holding(values)


def _stated(classes: list[str], how: str) -> list[str]:
    shown = [f"{names.short(name)} = {number}" for number, name in enumerate(classes[:_MOST_SHOWN])]
    more = f" and {len(classes) - _MOST_SHOWN:,} more" if len(classes) > _MOST_SHOWN else ""
    notes = [f"the classes are numbered {', '.join(shown)}{more}, {how}."]
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(" ".join(normalize("NFKC", name).casefold().rstrip(".").split()), []).append(
            name
        )
    if alike := [each for each in spellings.values() if len(each) > 1]:
        notes.append(
            f"{quoted(alike[0])} count as different classes. If they mean the same, spell them alike."
        )
    return notes
