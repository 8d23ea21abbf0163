"""Reads arrays from .npz and .pt files. Neither is unpickled freely, so a file cannot run code."""

import pickle
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...inputs import InputKind
from ...inputs.saved import Parts, SavedColumn
from .names import find, listed, wanted


def read_npz(path: Path, kind: InputKind) -> Parts:
    example = ", ".join(f"{column}=..." for column in kind.columns)
    advice = f"Save arrays of numbers with numpy.savez(file, {example})."
    if not zipfile.is_zipfile(path):
        raise UsageError(f"this is not an .npz archive, or it is cut short. {advice}")
    columns = []
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        unnamed = [f"arr_{place}" for place in range(len(kind.columns))]
        for key in unnamed if archive.files == unnamed else _choose(archive.files, kind):
            try:
                columns.append(SavedColumn(key, np.asarray(archive[key])))
            except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
                cause = (
                    "holds Python objects, which could run code" if "pickle" in str(error) else "is damaged"
                )
                raise UsageError(f'"{key}" {cause}. {advice}') from None
    return [columns]


def read_pt(path: Path, kind: InputKind) -> Parts:
    import torch

    example = ", ".join(f'"{column}": ...' for column in kind.columns)
    advice = f"Save tensors with torch.save({{{example}}}, file)."
    with path.open("rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise UsageError(
                f"this holds more than tensors, and loading it could run code. {advice}"
            ) from None
        except Exception:  # torch has no one error for a file that is damaged or not its own.
            raise UsageError(f"torch cannot load this; it may be cut short. {advice}") from None
    if isinstance(saved, torch.Tensor):
        saved = (saved,)
    if isinstance(saved, list | tuple) and saved:
        saved = _by_column(saved, kind) or saved
    if isinstance(saved, list | tuple) and len(saved) == len(kind.columns):
        raise UsageError(f"this holds a sequence whose parts are not tensors. {advice}")
    if not isinstance(saved, Mapping):
        raise UsageError(f"this holds a {type(saved).__name__}, not {wanted(kind)}. {advice}")
    return _in_parts({str(key): saved[key] for key in _choose(list(saved), kind)})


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
    readings = [
        dict(zip(kind.columns, columns, strict=True))
        for columns in (saved, list(zip(*saved, strict=False)) * (set(map(len, saved)) == {width}))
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
        raise UsageError(f"the batches differ in shape, so {listed(list(columns))} must each list them all")
    return [
        [SavedColumn(f"{key}[{index}]", _to_array(key, saved[index])) for key, saved in columns.items()]
        for index in range(len(listed_batches[0]))
    ]


def _choose(keys: Sequence[Any], kind: InputKind) -> list[Any]:
    chosen = []
    for column in kind.columns:
        if (place := find(column, keys)) is None:
            raise UsageError(
                f'there is no "{column}" among {listed(keys) or "its contents"}. It needs {wanted(kind)}.'
            )
        chosen.append(keys[place])
    return chosen


def _to_array(key: object, saved: Any) -> NDArray[Any]:
    """Convert a tensor, a list of numbers, or a list of batches of one shape."""
    import torch

    try:
        if _all_tensors(saved):
            saved = torch.cat([torch.atleast_1d(part) for part in saved])
        if not isinstance(saved, torch.Tensor):
            return np.asarray(saved)
        # NumPy has no bfloat16, and float32 holds every such value exactly.
        return (saved.float() if saved.dtype == torch.bfloat16 else saved).numpy(force=True)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f'"{key}" is not an array of numbers: {str(error).splitlines()[0]}') from None
