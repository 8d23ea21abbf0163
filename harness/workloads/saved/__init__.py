"""Reads a user's saved predictions and targets, without running code from the file."""

from pathlib import Path

from ...errors import UsageError
from ...inputs import input_kind
from ...inputs.kind import Columns, Params
from ...inputs.saved import check_columns
from .archives import read_npz, read_pt
from .table import read_table

__all__ = ["describe", "read"]

READERS = {".npz": read_npz, ".pt": read_pt, ".pth": read_pt} | dict.fromkeys(
    (".csv", ".tsv", ".txt"), read_table
)


def read(path: Path, inputs: str, params: Params) -> Columns:
    """Read the file as one batch of all its rows. Raise `UsageError` with the file, row and cause."""
    path, kind = Path(path), input_kind(inputs)
    try:
        if not path.is_file():
            raise UsageError("this is not a file" if path.exists() else "there is no such file")
        if path.suffix.lower() not in READERS:
            raise UsageError(f"predictions must be saved as one of {', '.join(READERS)}")
        columns = READERS[path.suffix.lower()](path, kind)
        check_columns(columns)
        return kind.validate(columns, params.get("num_classes"))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror or error}") from None


def describe(path: Path, inputs: str, params: Params) -> int | None:
    """Check the whole file, and give its number of classes if its kind has any."""
    first = read(path, inputs, params)[0]
    return int(first.shape[1]) if input_kind(inputs).has_classes else None
