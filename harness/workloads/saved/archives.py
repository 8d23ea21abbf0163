"""Reads arrays from .npz and .pt files. Neither is unpickled freely, so a file cannot run code."""

import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...inputs import InputKind
from ...inputs.saved import Parts, SavedColumn
from .contents import Contents
from .names import UNDECODED, quoted, wanted

_UNREADABLE = np.empty(0)


class _Npz(Contents):
    def __init__(self, archive: "np.lib.npyio.NpzFile[Any]", names: Sequence[str], advice: str) -> None:
        super().__init__(names)
        self._archive, self._advice = archive, advice

    def _preview(self, place: int) -> NDArray[Any]:
        with suppress(UsageError):
            return _previewed(self._column(place).values)
        return _UNREADABLE

    def load(self, inputs: Sequence[Sequence[int]]) -> Parts:
        return [[self._column(place) for (place,) in inputs]]

    def texts(self, places: Sequence[int]) -> list[list[str]]:
        return _sentences({self.names[place]: _decoded(self._array(place)).tolist() for place in places})

    def _column(self, place: int) -> SavedColumn:
        return SavedColumn(self._archive.files[place], _trimmed(self._array(place)))

    def _array(self, place: int) -> NDArray[Any]:
        key = self._archive.files[place]
        try:
            return np.asarray(self._archive[key])
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            if "pickle" not in str(error):
                raise UsageError(f'"{key}" is damaged. {self._advice}') from None
            raise UsageError(
                f'"{key}" holds Python objects, and loading those could run code. {self._advice} '
                "Convert class names or sentences with .astype(str) first."
            ) from None


class _Pt(Contents):
    def __init__(self, saved: Mapping[Any, Any]) -> None:
        super().__init__(list(saved))
        self._saved = list(saved.values())

    def _preview(self, place: int) -> NDArray[Any]:
        with suppress(UsageError):
            return _previewed(self.load([[place]])[0][0].values)
        return _UNREADABLE

    def load(self, inputs: Sequence[Sequence[int]]) -> Parts:
        return _in_parts({self.names[place]: self._saved[place] for (place,) in inputs})

    def texts(self, places: Sequence[int]) -> list[list[str]]:
        return _sentences({self.names[place]: _unbatched(self._saved[place]) for place in places})


@contextmanager
def open_npz(path: Path, kind: InputKind, asked: Mapping[str, str]) -> Iterator[Contents]:
    example = ", ".join(f"{column}=..." for column in kind.columns)
    advice = f"Save the arrays with numpy.savez(file, {example})."
    if not zipfile.is_zipfile(path):
        raise UsageError(f"this is not an .npz archive, or it is cut short. {advice}")
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        unnamed = [f"arr_{place}" for place in range(len(kind.columns))]
        in_order = archive.files == unnamed and asked.keys().isdisjoint(kind.columns)
        yield _Npz(archive, kind.columns if in_order else archive.files, advice)


@contextmanager
def open_pt(path: Path, kind: InputKind, asked: Mapping[str, str]) -> Iterator[Contents]:
    import torch

    example = ", ".join(f'"{column}": ...' for column in kind.columns)
    what = "lists of strings" if kind.saved_as_text else "tensors"
    advice = f"Save {what} with torch.save({{{example}}}, file)."
    with path.open("rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise UsageError(
                f"the file holds objects other than tensors, and loading those could run code. {advice}"
            ) from None
        except Exception:  # torch has no one error for a file that is damaged or not its own.
            raise UsageError(f"torch cannot load the file, which may be cut short. {advice}") from None
    if isinstance(saved, torch.Tensor):
        saved = (saved,)
    if isinstance(saved, list | tuple) and saved:
        saved = _by_column(saved, kind) or saved
    if isinstance(saved, list | tuple) and len(saved) == len(kind.columns):
        raise UsageError(f"the file holds a list or tuple whose parts are not tensors. {advice}")
    if not isinstance(saved, Mapping):
        raise UsageError(
            f"the file holds a {type(saved).__name__}, where {wanted(kind)} are needed. {advice}"
        )
    yield _Pt(saved)


def _by_column(saved: Sequence[Any], kind: InputKind) -> dict[Any, Any] | None:
    """Read a sequence of columns or of batches. Return None if it is neither, or could be both."""
    width = len(kind.columns)
    if all(isinstance(batch, Mapping) and batch.keys() == saved[0].keys() for batch in saved):
        return {key: [batch[key] for batch in saved] for key in saved[0]}
    if _all_tensors(saved):
        columns = [saved] if width == 1 else saved
        return dict(zip(kind.columns, columns, strict=True)) if len(columns) == width else None
    if not all(_all_tensors(part) for part in saved):
        return None
    # The batches of a column have one type and one number of dimensions.
    transposed = list(zip(*saved, strict=True)) if set(map(len, saved)) == {width} else []
    readings = [
        dict(zip(kind.columns, columns, strict=True))
        for columns in (saved, transposed)
        if len(columns) == width
        and all(len({(one.dtype, one.ndim) for one in each}) == 1 for each in columns)
    ]
    return readings[0] if len(readings) == 1 else None


def _all_tensors(saved: Any) -> bool:
    import torch

    return isinstance(saved, list | tuple) and bool(saved) and all(map(torch.is_tensor, saved))


def _in_parts(columns: Mapping[str, Any]) -> Parts:
    """Join the lists of batches that an evaluation loop collects, as far as their shapes allow."""
    listed_batches = [one for one in columns.values() if _all_tensors(one)]
    if all(len({batch.shape[1:] for batch in one}) == 1 for one in listed_batches):
        return [[SavedColumn(key, _to_array(key, saved)) for key, saved in columns.items()]]
    if len(listed_batches) < len(columns) or len(set(map(len, listed_batches))) > 1:
        raise UsageError(
            f"the batches differ in shape, so each of {quoted(list(columns))} must be saved as a list with "
            "one tensor for every batch."
        )
    return [
        [SavedColumn(f"{key}[{index}]", _to_array(key, saved[index])) for key, saved in columns.items()]
        for index in range(len(listed_batches[0]))
    ]


def _previewed(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "biufU" or values.ndim == 0:
        return _UNREADABLE
    return values.astype(np.uint8) if values.dtype.kind == "b" else values


def _trimmed(values: NDArray[Any]) -> NDArray[Any]:
    """Return class names as text, without spaces around them. Numbers stay as they are."""
    values = _decoded(values)
    return np.asarray(np.char.strip(values)) if values.dtype.kind == "U" else values


def _decoded(values: NDArray[Any]) -> NDArray[Any]:
    return np.char.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values


def _unbatched(saved: Any) -> Any:
    """Join a list of batches, each of which is a list of sentences."""
    batched = isinstance(saved, list | tuple) and all(isinstance(one, list | tuple) for one in saved)
    return [row for batch in saved for row in batch] if batched else saved


def _sentences(columns: Mapping[str, Any]) -> list[list[str]]:
    """Check that the columns hold a string for each row, and as many rows each."""
    for key, rows in columns.items():
        if not isinstance(rows, list | tuple) or not rows:
            raise UsageError(f'"{key}" must be a list of strings, with one sentence for each row.')
        for row, one in enumerate(rows):
            if not isinstance(one, str):
                raise UsageError(f"{key}[{row}] is of type {type(one).__name__}, but must be a string.")
            if UNDECODED.search(one):
                raise UsageError(f"{key}[{row}] holds bytes that are not UTF-8. Save it as a string.")
    if len(set(map(len, columns.values()))) > 1:
        counts = " and ".join(f'"{key}" has {len(rows):,}' for key, rows in columns.items())
        raise UsageError(f"the inputs must have the same number of sentences, but {counts}.")
    return list(map(list, columns.values()))


def _to_array(key: object, saved: Any) -> NDArray[Any]:
    """Convert a tensor, a list of numbers or class names, or a list of batches of one shape."""
    import torch

    try:
        if _all_tensors(saved):
            saved = torch.cat([torch.atleast_1d(part) for part in saved])
        if not isinstance(saved, torch.Tensor):
            return _trimmed(np.asarray(saved))
        # NumPy has no bfloat16, and float32 holds every such value exactly.
        return (saved.float() if saved.dtype == torch.bfloat16 else saved).numpy(force=True)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f'"{key}" is not an array of numbers: {str(error).splitlines()[0]}') from None
