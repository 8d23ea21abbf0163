"""Chooses the column of each input: as the user asks, or else the only one that suits the metric.

It lists the candidates for each input by their names, and narrows them down by the form of their values.
"""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError, suggest
from ...inputs import InputKind
from ...inputs.saved import LABELS, NUMBERS, Form, Preference, has_fractions
from . import names
from .contents import Contents
from .names import Family, quoted

_POSITIVE = ("1", "pos", "positive")
_CLASS_LISTS = ("classes", "classnames")


@dataclass(frozen=True, eq=False)
class Candidate:
    contents: Contents
    name: str
    """What `--column` takes for it."""
    places: tuple[int, ...]
    clarity: int = names.EXACT
    family: Family | None = None
    """The classes of its columns, if it has a column for each."""

    @classmethod
    def of(cls, contents: Contents, family: Family, clarity: int = names.EXACT) -> "Candidate":
        return cls(contents, family.pattern, tuple(family.classes), clarity, family)

    @cached_property
    def values(self) -> NDArray[Any]:
        previews = list(map(self.contents.preview, self.places))
        return np.stack(previews, axis=1) if len(previews) > 1 else previews[0]

    @cached_property
    def form(self) -> Form:
        values = self.values
        if values.dtype.kind == "U":
            return "names"
        wide = values.dtype.kind == "f" and values.size > len(values)
        numbers = values[np.isfinite(values)]
        if not wide and numbers.size and not has_fractions(numbers):
            return "labels"
        # One bad value must lead to its line, and not to another column, so the name counts too.
        called_so = "prob" in names.simplified(self.name) and "log" not in names.simplified(self.name)
        if called_so or (numbers.size and ((numbers >= 0) & (numbers <= 1)).all()):
            return "class probabilities" if wide else "probabilities"
        return "class scores" if wide else "scores"

    @property
    def has_names(self) -> bool:
        """Whether it tells classes by their names, in its values or in the names of its columns."""
        return not self.family.numbered if self.family else self.form == "names"


def _asked_for(contents: Contents, column: str, asked: str) -> Candidate:
    """Find what the user has named for the input `column`."""
    places = names.asked_places(asked, contents.names)
    if len(places) > 1:
        raise UsageError(f"{len(places)} columns are called {quoted([asked])}. Rename all but one.")
    if places:
        return Candidate(contents, contents.names[places[0]], tuple(places))
    if contents.is_table and (family := names.asked_family(asked, contents.names)):
        return Candidate.of(contents, family)
    known = [names.short(name) for name in contents.names[:40] if name]
    raise UsageError(
        f"{quoted([asked])} was chosen for {column}, but no column has that name. {suggest(asked, known)}"
    )


def _by_name(contents: Contents, kind: InputKind, column: str) -> list[Candidate]:
    """List the single columns whose names could mean the input `column`."""
    return [
        Candidate(contents, name, (place,), rating)
        for place, name in enumerate(contents.names)
        if (rating := names.clarity(column, name, text=kind.saved_as_text)) is not None
    ]


def _for_scores(contents: Contents, kind: InputKind, classes: Collection[str]) -> list[Candidate]:
    """List what could be the first input. `classes` are the names that the targets hold, if any."""
    singles = _by_name(contents, kind, kind.columns[0])
    if not contents.is_table or not (kind.has_classes or kind.binary_labels):
        return singles
    named = [_trimmed(contents, family, classes) for family in names.named_families(contents.names)]
    families = [*names.numbered_families(contents.names), *_bare(contents, classes)]
    # Names such as score_min and score_max are no classes, so these need a sign, or to be all there is.
    families += [one for one in named if _seen(one, classes)]
    # Numbered targets do not say which of these columns is whose, so predicted labels are surer.
    suited = (one.form in forms for one in _outside(singles, named) for forms in kind.saved_forms)
    if not kind.has_classes or not any(suited):
        families += [one for one in named if one not in families and _sum_to_one(contents, one.classes)]
    if not families and not _outside(singles, named):
        families = [one for one in named if _are_scores(contents, one.classes)]
    singles = _outside(singles, families)
    if kind.has_classes:
        return singles + [Candidate.of(contents, one) for one in families if len(one.classes) > 1]
    pairs = [Candidate.of(contents, one, names.RARE) for one in families if len(one.classes) == 2]
    lone = [
        Candidate(contents, contents.names[place], (place,), names.RARE)
        for one in (*names.numbered_families(contents.names), *named)
        for place, name in one.classes.items()
        if len(one.classes) == 1 and (name.lower() in _POSITIVE or _seen(one, classes))
    ]
    return [*singles, *pairs, *lone]


def _outside(singles: list[Candidate], families: list[Family]) -> list[Candidate]:
    """Drop the families' columns. Alone, "prob (cat)" would pass for a usual name with a unit."""
    grouped = {place for family in families if len(family.classes) > 1 for place in family.classes}
    return [one for one in singles if one.places[0] not in grouped]


def _seen(family: Family, classes: Collection[str]) -> list[int]:
    """Return the places of the columns whose classes the targets hold."""
    found = names.same_classes(family.classes.values(), classes)
    return [place for place, name in family.classes.items() if name in found]


def _trimmed(contents: Contents, family: Family, classes: Collection[str]) -> Family:
    """Drop columns that are named like a class's score and are none: text, or prob_max beside a full set."""
    places = [place for place in family.classes if contents.preview(place).dtype.kind != "U"]
    seen = [place for place in _seen(family, classes) if place in places]
    if _sum_to_one(contents, seen) and not _sum_to_one(contents, places):
        places = seen
    return _with_only(contents, family, places)


def _with_only(contents: Contents, family: Family, places: list[int]) -> Family:
    if len(places) == len(family.classes):
        return family
    pattern = ",".join(contents.names[place] for place in places)
    return Family(pattern, {place: family.classes[place] for place in places})


def _bare(contents: Contents, classes: Collection[str]) -> Iterator[Family]:
    """Find scores in columns that are named as the classes are, unless some may belong to a missing class."""
    unknown = Family(
        "", {place: name for place, name in enumerate(contents.names) if not names.is_known(name)}
    )
    if not _are_scores(contents, seen := _seen(unknown, classes)):
        return
    every = [place for place in unknown.classes if place in seen or _are_scores(contents, [place])]
    for places in (every, seen):
        if len(places) > 1 and (every == seen or _sum_to_one(contents, places)):
            pattern = ",".join(contents.names[place] for place in places)
            yield Family(pattern, {place: contents.names[place] for place in places})
            return


def _are_scores(contents: Contents, places: Collection[int]) -> bool:
    columns = list(map(contents.preview, places))
    return all(one.dtype.kind != "U" for one in columns) and any(map(has_fractions, columns))


def _sum_to_one(contents: Contents, places: Collection[int]) -> bool:
    if len(places) < 2 or not _are_scores(contents, places):
        return False
    scores = Candidate(contents, "", tuple(places)).values.clip(-2, 2)
    # Loose enough for rounded probabilities. A row with an unreadable cell is refused later, with its line.
    return not (np.abs(scores.sum(axis=1) - 1) > 0.05).any()


@dataclass(frozen=True)
class Choice:
    inputs: list[Candidate]
    notes: list[str]
    predicted: NDArray[Any] | None
    """Predicted labels that are not an input. They show which class a score belongs to."""
    class_list: list[str] | None
    """The names of the classes in their order, if an archive holds them."""


class _Shortlist(NamedTuple):
    """The candidates that are left for an input, and why the others are not."""

    left: list[Candidate]
    reason: str = ""


def choose(contents: Contents, kind: InputKind, asked: Mapping[str, str]) -> Choice:
    """Choose a candidate for each input. Raise `UsageError`, with the flags to type, rather than guess."""
    named = {key: _asked_for(contents, key, asked[key]) for key in kind.columns if key in asked}
    taken = [place for one in named.values() for place in one.places]
    if twice := [place for place in taken if taken.count(place) > 1]:
        raise UsageError(
            f"{quoted([contents.names[twice[0]]])} was chosen for two inputs. Choose another column for one."
        )

    def free(found: list[Candidate], column: str) -> list[Candidate]:
        return (
            [named[column]]
            if column in named
            else [one for one in found if set(taken).isdisjoint(one.places)]
        )

    first, *others = kind.columns
    options = {column: free(_by_name(contents, kind, column), column) for column in others}
    targets = options.get("target", []) if kind.class_names else []
    classes = {name for one in targets if one.form == "names" for name in np.unique(one.values).tolist()}
    scores = [] if first in named else _for_scores(contents, kind, classes)
    options = {first: free(scores, first), **options}
    spare = (one for one in _by_name(contents, kind, first) if one.places[0] not in taken)
    predicted = [one for one in spare if one.form in LABELS] if kind.class_names else []

    lists = {first: _best_scores(options[first], kind, targets, predicted)}
    with_names = any(one.has_names for one in lists[first].left)
    forms = kind.saved_forms if kind.saved_as_text else (LABELS,) if kind.class_names else NUMBERS
    for column in others:
        lists[column] = _best(options[column], kind, forms, with_names)
    if any(len(left) != 1 for left, _ in lists.values()):
        raise _refusal(contents, kind, {column: left for column, (left, _) in lists.items()})

    inputs = [left[0] for left, _ in lists.values()]
    notes = [_note(column, options[column], lists[column]) for column in lists if len(options[column]) > 1]
    if named:
        chosen = (f"{key} is read from {quoted([one.name])}" for key, one in named.items())
        notes.insert(0, f"{' and '.join(chosen)}, as you asked.")
    alike = [one for one in predicted if one.places != inputs[0].places and one.form == inputs[-1].form]
    return Choice(inputs, notes, alike[0].values if len(alike) == 1 else None, _class_list(contents))


def _best_scores(
    options: list[Candidate], kind: InputKind, targets: list[Candidate], predicted: list[Candidate]
) -> _Shortlist:
    with_names = all(one.form == "names" for one in targets)
    binary = kind.binary_labels and len(options) > 1
    confidences = [
        one for one in options if binary and any(_is_confidence(one, labels) for labels in predicted)
    ]
    best = _best([one for one in options if one not in confidences], kind, kind.saved_forms, with_names)
    if not confidences:
        return best
    what = "is the confidence in the predicted class, and not the score of one class"
    return _Shortlist(best.left, f"since {quoted([confidences[0].name])} {what}")


def _best(options: list[Candidate], kind: InputKind, forms: Preference, with_names: bool) -> _Shortlist:
    """Narrow the candidates down by their values and names. `with_names` prefers class names to numbers."""
    if len(options) < 2:
        return _Shortlist(options)
    usable = [one for one in options if any(one.form in alike for alike in forms)]
    if not usable:  # The user hears what is wrong with the likeliest.
        return _Shortlist(_clearest(options))
    left = [one for one in usable if not any(_stands_in(other, one, with_names) for other in usable)]
    # A column that is called just as the input is the user's choice, though numbered scores say more.
    exact = [one for one in left if one.clarity == names.EXACT and (not one.family or one.family.numbered)]
    left = exact or left
    suited = next(found for alike in forms if (found := [one for one in left if one.form in alike]))
    first, *rest = _clearest(suited)
    if any(not np.array_equal(first.values, one.values) for one in rest):
        return _Shortlist([first, *rest])
    if rest or any(_stands_in(first, one, with_names) for one in usable):
        return _Shortlist([first], "which gives the same information")
    if len(suited) > 1 or (len(usable) > 1 and exact == [first] and not first.family):
        return _Shortlist([first], "since its name fits better")
    if kind.saved_as_text:
        return _Shortlist([first], "since it holds text")
    form = "class names" if first.form == "names" else first.form
    return _Shortlist([first], f"since it holds {form}, which suit {kind.name} metrics best")


def _clearest(options: Sequence[Candidate]) -> list[Candidate]:
    best = min(one.clarity for one in options)
    return [one for one in options if one.clarity == best]


def _stands_in(one: Candidate, other: Candidate, with_names: bool) -> bool:
    """Tell whether both give the same classes, one by name and one by number, and `one` in the way wanted."""
    wanted = ("names", "labels") if with_names else ("labels", "names")
    if (one.form, other.form) != wanted or one.values.shape != other.values.shape:
        return False
    first, second = one.values.ravel().tolist(), other.values.ravel().tolist()
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _is_confidence(scores: Candidate, predicted: Candidate) -> bool:
    """Tell whether the scores are high for both predicted classes, so that no threshold gives those."""
    if scores.form != "probabilities" or scores.values.shape != predicted.values.shape:
        return False
    if len(classes := np.unique(predicted.values)) != 2 or (scores.values < 0.5).any():
        return False
    first, second = (scores.values[predicted.values == one] for one in classes)
    return bool(first.size and second.size and first.min() < second.max() and second.min() < first.max())


def _class_list(contents: Contents) -> list[str] | None:
    lists = (place for place, name in enumerate(contents.names) if names.simplified(name) in _CLASS_LISTS)
    found = [] if contents.is_table else map(contents.preview, lists)
    return next((one.tolist() for one in found if one.dtype.kind == "U" and one.ndim == 1), None)


def _note(column: str, options: Sequence[Candidate], best: _Shortlist) -> str:
    chosen, others = best.left[0], [one for one in options if one is not best.left[0]]
    return (
        f"{column} is read from {quoted([chosen.name])} and not from {quoted([one.name for one in others])}, "
        f"{best.reason}. To change that, pass {_flag(column, others[0].name)}"
    )


def _refusal(contents: Contents, kind: InputKind, left: Mapping[str, list[Candidate]]) -> UsageError:
    missing = [column for column, options in left.items() if not options]
    sentences = []
    if missing:
        found = quoted([name for name in contents.names if name], 12) or "no named column"
        sentences.append(f"no column has a usual name for the input {missing[0]}. The file has {found}.")
    for column, options in left.items():
        if len(options) > 1:
            sentences.append(f"{quoted([one.name for one in options])} could each be the input {column}.")
            if len({one.name for one in options}) < len(options):
                return UsageError(f"{sentences[-1]} Rename all but one.")
    if [len(options) for options in left.values()] == [0, 2] and "target" in left:
        # Beside a column such as groundtruth, label is usually the model's.
        preds, target = sorted(
            left["target"], key=lambda one: not names.simplified(one.name).startswith("label")
        )
        flags = f"{_flag(kind.columns[0], preds.name)} {_flag('target', target.name)}"
        return UsageError(f"{' '.join(sentences)} Choose a column for each input, as in: {flags}")
    flags = " ".join(
        _flag(column, options[-1].name if options else "NAME")
        for column, options in left.items()
        if len(options) != 1
    )
    if kind.has_classes and contents.is_table and kind.columns[0] in missing:
        sentences.append(
            "If each class has a column of scores, NAME is a list or a pattern: cat,dog or 'p_*'."
        )
    return UsageError(f"{' '.join(sentences)} Choose the column yourself, as in: {flags}")


def _flag(column: str, name: str) -> str:
    return f"--column {column}={shlex.quote(name)}"
