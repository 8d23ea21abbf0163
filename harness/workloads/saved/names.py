"""Recognises a file's arrays and columns by the names that people give them."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ...inputs import InputKind

UNDECODED = re.compile(r"[\udc80-\udcff]")
"""What stands in a name or a cell for a byte that is not UTF-8, as those of a legacy code page are."""
SAVE_AS_UTF8 = 'Save the file as UTF-8, which a spreadsheet calls "CSV UTF-8".'

_SCORES = ("score", "logit", "prob", "proba", "probability", "probabilities", "yscore", "yprob", "yproba")
_PREDICTIONS = ("pred", "prediction", "predicted", "ypred", "yhat", "output", "predlabel", "predictedlabel")
_TARGETS = ("target", "label", "y", "ytrue", "true", "truth", "groundtruth", "actual", "truelabel")
_RARER_PREDICTIONS = (
    *(start + end for start in ("pred", "predicted", "ypred") for end in (*_SCORES[:6], "class", "value")),
    "ypredlabel",
)
_RARER_TARGETS = (
    *(
        start + end
        for start in ("true", "actual", "gt", "groundtruth")
        for end in ("label", "class", "value")
    ),
    *("gt", "class", "ytest"),
)

_ALIASES = {
    "preds": ((*_SCORES, *_PREDICTIONS), _RARER_PREDICTIONS),
    "target": (_TARGETS, _RARER_TARGETS),
    "probabilities": ((*_SCORES, *_PREDICTIONS), _RARER_PREDICTIONS),
    "values": (("value",), ()),
    "weights": (("weight",), ()),
    "loss": (("losses",), ()),
}
_TEXT_ALIASES = {
    "preds": (
        (*_PREDICTIONS, "hypothesis", "hypotheses", "hyp", "predtext", "predstr", "predictedtext"),
        (),
    ),
    "target": (
        (*_TARGETS, "reference", "ref", "referencetext", "targettext", "truetext", "gt"),
        ("text", "sentence", "transcript", "transcription"),
    ),
}
EXACT, USUAL, RARE = range(3)
"""How clearly a name says which input it is. Of two candidates that suit alike, the clearer one is taken."""

_STEM = r"(?:(?:y|pred|predicted)[ _]?)?(?:score|logit|prob|proba|probability)s?|pred|p"
_NAMED_SCORE = (
    re.compile(
        rf"(?P<before>(?:{_STEM})(?:[ _]?class)?[ _.:(\[-]+)(?P<name>.+?)(?P<after>[)\]]?)", re.IGNORECASE
    ),
    re.compile(rf"(?P<before>)(?P<name>.+?)(?P<after>[ _.-]+(?:{_STEM}))", re.IGNORECASE),
)


class Family(NamedTuple):
    """Columns that each hold the score of one class."""

    pattern: str
    """What `--column` takes for them, such as `prob_*`."""
    classes: dict[int, str]
    """The class of each column, by its place."""

    @property
    def numbered(self) -> bool:
        return all(re.fullmatch(r"[0-9]{1,9}", name) for name in self.classes.values())

    def in_order(self) -> "Family":
        """Sort numbered columns by their numbers. Others keep their order."""
        if not self.numbered:
            return self
        numbers = sorted((int(name), place) for place, name in self.classes.items())
        return Family(self.pattern, {place: str(number) for number, place in numbers})


def simplified(name: object) -> str:
    """Drop case, spaces, punctuation and a unit in brackets: "Y_True (kg)" becomes "ytrue"."""
    return re.sub(r"\(\D*\)|\[\D*\]|[\W_]", "", str(name).casefold())


def clarity(column: str, name: object, *, text: bool = False) -> int | None:
    """Say how clearly `name` means the input `column`, or return None if it does not.

    Inputs that are `text`, as sentences are, go by other names.
    """
    if simplified(name) == column:
        return EXACT
    usual, rare = (_TEXT_ALIASES if text else _ALIASES).get(column, ((), ()))
    spellings = {simplified(name), simplified(name).removesuffix("s")}
    return USUAL if spellings & {column, *usual} else RARE if spellings & set(rare) else None


def is_known(name: str) -> bool:
    return any(clarity(column, name) is not None for column in ("preds", "target"))


def numbered_families(names: Sequence[str]) -> list[Family]:
    """Find columns such as score_0, score_1, ..."""
    # A row of whole numbers is data, though its cells look like the numbers of classes.
    if not any(re.search(r"[^\W\d]", name) for name in names) and not _counts_from_zero(names):
        return []
    found: dict[str, Family] = {}
    for place, name in enumerate(names):
        if parts := re.fullmatch(r"(\D*)(\d{1,9})([])]?)", name.strip()):
            stem = simplified(parts[1]).removesuffix("class")
            if stem in ("p", "c", "") or clarity("preds", stem) is not None:
                family = found.setdefault(simplified(parts[1]), Family(f"{parts[1]}*{parts[3]}", {}))
                family.classes[place] = str(int(parts[2]))
    return [family.in_order() for family in found.values()]


def named_families(names: Sequence[str]) -> list[Family]:
    """Find columns such as prob_cat, prob_dog, or "cat score", "dog score"."""
    found: dict[tuple[str, str], Family] = {}
    for place, name in enumerate(names):
        parts = next(filter(None, (form.fullmatch(name.strip()) for form in _NAMED_SCORE)), None)
        if not parts or not re.search(r"\w", parts["name"]):
            continue
        # pred_label and y_score are each one input, but prob_a is not "proba".
        if not is_known(name) or not (is_known(parts["name"]) or simplified(parts["name"]) == "value"):
            before, after = parts["before"], parts["after"]
            family = found.setdefault(
                (simplified(before), simplified(after)), Family(f"{before}*{after}", {})
            )
            family.classes[place] = parts["name"]
    return [family for family in found.values() if not family.numbered]


def asked_family(asked: str, names: Sequence[str]) -> Family | None:
    """Find the columns of a `--column` value with a `*` or with commas. Return None unless all are there."""
    if asked.count("*") == 1:
        form = re.compile("(.+)".join(map(re.escape, asked.split("*"))), re.IGNORECASE)
        found = {
            place: parts[1] for place, name in enumerate(names) if (parts := form.fullmatch(name.strip()))
        }
        # A lone * stands for columns that are named 0, 1, ...
        found = {place: name for place, name in found.items() if asked != "*" or name.isdecimal()}
        return Family(asked, found).in_order() if len(found) > 1 else None
    places = [asked_places(name.strip(), names) for name in asked.split(",")]
    if len(places) < 2 or any(len(each) != 1 for each in places):
        return None
    families = (*numbered_families(names), *named_families(names))
    classes = {place: name for family in families for place, name in family.classes.items()}
    return Family(asked, {place: classes.get(place, names[place].strip()) for (place,) in places}).in_order()


def asked_places(asked: str, names: Sequence[str]) -> list[int]:
    """Find the columns called `asked`: exactly or, failing that, whatever the case and punctuation."""
    exact = [place for place, name in enumerate(names) if name.strip() == asked]
    if exact or not simplified(asked) or re.search(r"[*,]", asked):
        return exact
    return [place for place, name in enumerate(names) if _loose(name) == _loose(asked)] or [
        place for place, name in enumerate(names) if simplified(name) == simplified(asked)
    ]


def same_classes(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Match class names to `known` ones. Case and word breaks may differ, where that leaves no doubt."""
    given = dict.fromkeys(names)
    spellings: dict[str, tuple[list[str], list[str]]] = {}
    for side, each in enumerate(([n for n in given if n not in known], [n for n in known if n not in given])):
        for name in each:
            spellings.setdefault(_loose(name), ([], []))[side].append(name)
    respelled = {spelt[0]: other[0] for spelt, other in spellings.values() if len(spelt) == len(other) == 1}
    return {name: name for name in given if name in known} | respelled


def wanted(kind: InputKind) -> str:
    return " and ".join(f'"{column}"' for column in kind.columns)


def quoted(names: Sequence[object], most: int = 8) -> str:
    shown = [f'"{short(name)}"' for name in names[:most]]
    return ", ".join([*shown, "..."] if len(names) > most else shown)


def short(name: object) -> str:
    return UNDECODED.sub("?", str(name).strip()[:40])


def _loose(name: str) -> str:
    """Drop case and what separates words. Other signs stay, since "A+" and "A-" are different classes."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", name.strip().casefold())


def _counts_from_zero(names: Sequence[str]) -> bool:
    filled = [name.strip() for name in names if name.strip()]
    # A bare 0,1 could as well be a first row of probabilities.
    return len(names) > 2 and filled == [str(number) for number in range(len(filled))]
