"""Lists the columns of a file that could be an input, and says what form of values each holds."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError, suggest
from ...inputs import InputKind
from ...inputs.saved import Form, has_fractions
from . import names
from .contents import Contents
from .names import Family

_POSITIVE = ("1", "pos", "positive")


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
        called_so = "prob" in names.plain(self.name) and "log" not in names.plain(self.name)
        if called_so or (numbers.size and ((numbers >= 0) & (numbers <= 1)).all()):
            return "class probabilities" if wide else "probabilities"
        return "class scores" if wide else "scores"

    @property
    def has_names(self) -> bool:
        """Whether it tells classes by their names, in its values or in the names of its columns."""
        return not self.family.numbered if self.family else self.form == "names"


def asked_for(contents: Contents, column: str, asked: str) -> Candidate:
    """Find what the user has named for the input `column`."""
    places = names.asked_places(asked, contents.names)
    if len(places) > 1:
        raise UsageError(f"{len(places)} columns are called {names.listed([asked])}. Rename all but one.")
    if places:
        return Candidate(contents, contents.names[places[0]], tuple(places))
    if contents.is_table and (family := names.asked_family(asked, contents.names)):
        return Candidate.of(contents, family)
    known = [names.short(name) for name in contents.names[:40] if name]
    raise UsageError(f"there is no {names.listed([asked])} to be the {column}. {suggest(asked, known)}")


def by_name(contents: Contents, column: str) -> list[Candidate]:
    """List the single columns whose names could mean the input `column`."""
    rated = ((place, name, names.clarity(column, name)) for place, name in enumerate(contents.names))
    return [
        Candidate(contents, name, (place,), rating) for place, name, rating in rated if rating is not None
    ]


def for_scores(contents: Contents, kind: InputKind, classes: Collection[str]) -> list[Candidate]:
    """List what could be the first input. `classes` are the names that the targets hold, if any."""
    singles = by_name(contents, kind.columns[0])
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
