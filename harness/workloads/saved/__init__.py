"""Reads a user's saved predictions and targets, without running code from the file.

input      One argument of `update()`, such as `preds`.
contents   The named columns of a table, or the named arrays of an archive (`contents.py`).
candidate  A column, or a column for each class, that could be an input.

`choice.py` picks one candidate for each input, and `classes.py` turns class names into numbers. Each returns
notes, which tell the user what was done.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...errors import UsageError
from ...inputs import input_kind
from ...inputs.kind import Columns, Params
from ...inputs.saved import check_columns
from .archives import open_npz, open_pt
from .choice import choose
from .classes import number_classes
from .table import open_table

__all__ = ["Description", "describe", "read", "read_parts"]

OPENERS = {".npz": open_npz, ".pt": open_pt, ".pth": open_pt} | dict.fromkeys(
    (".csv", ".tsv", ".txt"), open_table
)

Asked = Mapping[str, str] | None
"""The columns that the user has named, by input."""


class Description(NamedTuple):
    rows: int
    num_classes: int | None
    """None if the kind of input has no classes."""
    notes: list[str]
    """Sentences that say which columns were chosen, and how the classes were numbered."""


def read(path: Path, inputs: str, params: Params, columns: Asked = None) -> Columns:
    """Read a file whose rows have one shape, as one batch."""
    (batch,) = read_parts(path, inputs, params, columns)
    return batch


def read_parts(path: Path, inputs: str, params: Params, columns: Asked = None) -> list[Columns]:
    """Read the file as one batch, or as several if their shapes differ.

    Raise `UsageError` with the file, row and cause.
    """
    return _read(Path(path), inputs, params, columns or {})[0]


def describe(path: Path, inputs: str, params: Params, columns: Asked = None) -> Description:
    """Check the whole file, and say how it is read."""
    (parts, notes), kind = _read(Path(path), inputs, params, columns or {}), input_kind(inputs)
    classes = int(parts[0][0].shape[kind.class_axis]) if kind.has_classes else None
    rows = sum(len(columns[0]) for columns in parts)
    return Description(rows, classes, [f"{Path(path).name}: {note}" for note in notes])


def _read(
    path: Path, inputs: str, params: Params, asked: Mapping[str, str]
) -> tuple[list[Columns], list[str]]:
    kind = input_kind(inputs)
    try:
        if not path.is_file():
            raise UsageError("this is not a file" if path.exists() else "there is no such file")
        if path.suffix.lower() not in OPENERS:
            raise UsageError(f"predictions must be saved as one of {', '.join(OPENERS)}")
        with OPENERS[path.suffix.lower()](path, kind, asked) as contents:
            choice = choose(contents, kind, asked)
            if kind.saved_as_text:
                return [tuple(contents.texts([one.places[0] for one in choice.inputs]))], choice.notes
            parts = contents.load([candidate.places for candidate in choice.inputs])
            for columns in parts:
                check_columns(columns, names=kind.class_names)
            parts[0], notes = number_classes(parts[0], choice, kind, params)
        found = [kind.validate(columns, params) for columns in parts]
        if kind.has_classes and len(found) > 1:  # All parts must have as many classes as the one with most.
            most = max(columns[0].shape[kind.class_axis] for columns in found)
            found = [kind.validate(columns, {**params, "num_classes": most}) for columns in parts]
        return found, [*choice.notes, *notes]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror or error}") from None
