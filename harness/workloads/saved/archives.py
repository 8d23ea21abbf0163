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
from ...inputs.saved import SavedColumn
from .names import find, listed, wanted


def read_npz(path: Path, kind: InputKind) -> list[SavedColumn]:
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
    return columns


def read_pt(path: Path, kind: InputKind) -> list[SavedColumn]:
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
    if isinstance(saved, list | tuple) and len(saved) == len(kind.columns):
        # Two (preds, target) batches would look just like one pair of lists of batches.
        if not all(isinstance(part, torch.Tensor) for part in saved):
            raise UsageError(f"this holds a sequence whose parts are not tensors. {advice}")
        saved = dict(zip(kind.columns, saved, strict=True))
    if not isinstance(saved, Mapping):
        raise UsageError(f"this holds a {type(saved).__name__}, not {wanted(kind)}. {advice}")
    return [SavedColumn(str(key), _to_array(key, saved[key])) for key in _choose(list(saved), kind)]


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
    """Convert a tensor, a list of numbers, or the list of batches that an evaluation loop collects."""
    import torch

    try:
        if (
            isinstance(saved, list | tuple)
            and saved
            and all(isinstance(part, torch.Tensor) for part in saved)
        ):
            saved = torch.cat([torch.atleast_1d(part) for part in saved])
        if not isinstance(saved, torch.Tensor):
            return np.asarray(saved)
        # NumPy has no bfloat16, and float32 holds every such value exactly.
        return (saved.float() if saved.dtype == torch.bfloat16 else saved).numpy(force=True)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f'"{key}" is not an array of numbers: {str(error).splitlines()[0]}') from None
