"""Finds which of a file's arrays or columns are the inputs, by the names that people give them."""

import re
from collections.abc import Sequence

from ...errors import UsageError
from ...inputs import InputKind

_SCORES = ("score", "logit", "prob", "proba", "probability", "probabilities", "yscore", "yprob", "yproba")
_PREDICTIONS = ("pred", "prediction", "predicted", "ypred", "yhat", "output", "predlabel", "predictedlabel")
_TARGETS = ("target", "label", "y", "ytrue", "true", "truth", "groundtruth", "actual", "truelabel")

ALIASES = {
    "preds": (*_SCORES, *_PREDICTIONS),
    "target": _TARGETS,
    "probabilities": (*_SCORES, *_PREDICTIONS),
    "values": ("value",),
    "weights": ("weight",),
    "loss": ("loss", "losses"),
    "image": ("image",),
    "reconstruction": ("reconstruction",),
}


def plain(name: object) -> str:
    """Drop case, spaces, punctuation and a unit in brackets: "Y_True (kg)" becomes "ytrue"."""
    return re.sub(r"\(\D*\)|\[\D*\]|[\W_]", "", str(name).casefold())


def matches(column: str, name: object) -> bool:
    return not {plain(name), plain(name).removesuffix("s")}.isdisjoint(ALIASES.get(column, [plain(column)]))


def find(column: str, names: Sequence[object]) -> int | None:
    """Return the index of `column` in `names`. Among several aliases, only its exact name is chosen."""
    found = [place for place, name in enumerate(names) if matches(column, name)]
    found = [place for place in found if plain(names[place]) == column] or found
    if len(found) > 1:
        candidates = listed([names[place] for place in found])
        raise UsageError(f'{candidates} could each be the {column}. Name just one "{column}".')
    return found[0] if found else None


def find_numbered(names: Sequence[str]) -> list[int]:
    """Return the indices of columns such as score_0, score_1, ..., in the order of the classes."""
    families: dict[str, list[tuple[int, int]]] = {}
    for place, name in enumerate(names):
        parts = re.fullmatch(r"(\D*)(\d{1,9})[])]?", name.strip())
        stem = plain(parts[1]).removesuffix("class") if parts else None
        if parts and (stem in ("p", "c", "") or matches("preds", stem)):
            families.setdefault(plain(parts[1]), []).append((int(parts[2]), place))
    candidates = [sorted(family) for family in families.values() if len(family) > 1]
    if len(candidates) > 1:
        firsts = listed([names[family[0][1]] for family in candidates])
        raise UsageError(f"{firsts} each begin a set of scores. Keep just one set.")
    if not candidates:
        return []
    numbers, places = zip(*candidates[0], strict=True)
    if numbers != tuple(range(len(numbers))):
        raise UsageError(
            f"the scores {listed([names[place] for place in places])} must be numbered "
            f"from 0 to {len(numbers) - 1}, like the labels"
        )
    return list(places)


def wanted(kind: InputKind) -> str:
    return " and ".join(f'"{column}"' for column in kind.columns)


def listed(names: Sequence[object], most: int = 8) -> str:
    shown = [f'"{str(name).strip()[:40]}"'.encode(errors="replace").decode() for name in names[:most]]
    return ", ".join([*shown, "..."] if len(names) > most else shown)
