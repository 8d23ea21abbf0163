"""Reads a user's saved predictions and targets, without running code from the file."""

from pathlib import Path

from ...errors import UsageError
from ...inputs import input_kind
from ...inputs.kind import Columns, Params
from ...inputs.saved import check_columns
from .archives import read_npz, read_pt
from .table import read_table

__all__ = ["describe", "read", "read_parts"]

READERS = {".npz": read_npz, ".pt": read_pt, ".pth": read_pt} | dict.fromkeys(
    (".csv", ".tsv", ".txt"), read_table
)


def read(path: Path, inputs: str, params: Params) -> Columns:
    """Read a file whose rows have one shape, as one batch."""
    (columns,) = read_parts(path, inputs, params)
    return columns


def read_parts(path: Path, inputs: str, params: Params) -> list[Columns]:
    """Read the file as one batch, or as several if their shapes differ.

    Raise `UsageError` with the file, row and cause.
    """
    path, kind = Path(path), input_kind(inputs)
    try:
        if not path.is_file():
            raise UsageError("this is not a file" if path.exists() else "there is no such file")
        if path.suffix.lower() not in READERS:
            raise UsageError(f"predictions must be saved as one of {', '.join(READERS)}")
        parts = READERS[path.suffix.lower()](path, kind)
        for columns in parts:
            check_columns(columns)
        found = [kind.validate(columns, params) for columns in parts]
        if kind.has_classes and len(found) > 1:  # All parts must have as many classes as the one with most.
            most = max(columns[0].shape[kind.class_axis] for columns in found)
            found = [kind.validate(columns, {**params, "num_classes": most}) for columns in parts]
        return found
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror or error}") from None


def describe(path: Path, inputs: str, params: Params) -> int | None:
    """Check the whole file, and give its number of classes if its kind has any."""
    first, kind = read_parts(path, inputs, params)[0][0], input_kind(inputs)
    return int(first.shape[kind.class_axis]) if kind.has_classes else None
