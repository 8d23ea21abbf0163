"""Makes the definition for `@mb.metric`, whose reference is a user's NumPy function."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath
from traceback import extract_tb
from typing import Any

import numpy as np

from ..errors import UsageError
from ..inputs import input_kind
from ..inputs.kind import Params
from .definition import Definition, count_rows
from .expectation import Expectation, as_numbers, form_mismatch
from .parameters import whole_number

PARTS = 5

_TARGETS = ("target", "targets", "y_true", "label", "labels", "truth")


@dataclass(frozen=True)
class CustomDefinition(Definition):
    catalogued = False

    def _check(self, params: Params) -> dict[str, Any]:
        for name, default in self.defaults.items():
            if not _fits(params[name], default):
                raise UsageError(
                    f"{self.name}: {name} must be of type {type(default).__name__}, "
                    f"like its default {default!r}, not {params[name]!r}"
                )
        checked = dict(params)
        if "num_classes" in params and self.kind.has_classes:
            checked["num_classes"] = whole_number(self.name, "num_classes", params["num_classes"], least=2)
        return checked

    def _evaluate(self, rows: tuple[Any, ...], arguments: Params) -> Expectation:
        shape, classes = np.shape(rows[0]), arguments.get("num_classes")
        if self.kind.has_classes and len(shape) > 1 and shape[1] != classes:
            raise UsageError(f"{self.name}: the scores have {shape[1]} classes, but num_classes is {classes}")
        if "num_classes" not in {*self.defaults, *inspect.signature(self.reference).parameters}:
            arguments = {name: value for name, value in arguments.items() if name != "num_classes"}
        try:
            result = self._call(rows, slice(None), arguments)
        except (ValueError, ArithmeticError) as error:
            # This is how scikit-learn and SciPy refuse rows on which their metric has no value.
            return Expectation(np.nan, undefined=f"its reference raised {self._describe(error)}")
        except Exception as error:
            raise UsageError(f"the reference of {self.name} raised {self._describe(error)}") from error
        value = self._numbers(result)
        undefined = "its reference gives NaN" if _all_nan(value) else ""
        return Expectation(value, self._scale(value, rows, arguments), undefined)

    def _call(self, rows: tuple[Any, ...], part: slice, arguments: Params) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return self.reference(*(_wide_copy(column, part) for column in rows), **arguments)

    def _describe(self, error: Exception) -> str:
        file = getattr(getattr(self.reference, "__code__", None), "co_filename", "")
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
        place = f" ({PurePath(file).name}, line {lines[-1]})" if lines else ""
        return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"

    def _numbers(self, result: Any) -> Any:
        if isinstance(result, Mapping) and result:
            return {key: self._numbers(part) for key, part in result.items()}
        numbers = as_numbers(result)
        if numbers is None:
            raise UsageError(
                f"the reference of {self.name} returned {result!r:.60}. "
                "It must return a number, an array or a dictionary of them."
            )
        return numbers[()]

    def _scale(self, value: Any, rows: tuple[Any, ...], arguments: Params) -> Any:
        """Estimate the size of the value's terms from parts of the rows, over which they do not cancel."""
        length = count_rows(rows[0])
        edges = np.linspace(0, length, min(PARTS, length) + 1).astype(int)
        samples = []
        for start, stop in pairwise(edges):
            try:
                sample = self._call(rows, slice(start, stop), arguments)
            except Exception:  # Nothing obliges the function to take so few rows; the check gets stricter.
                continue
            if not form_mismatch(sample, value):
                samples.append(sample)
        return _typical_size(value, samples)


def define(
    name: str,
    inputs: str,
    reference: Callable[..., Any],
    defaults: Mapping[str, Any],
    *,
    fixed_size: bool = False,
    counts: bool = False,
) -> Definition:
    """Check that `reference` takes the columns of its input kind and the parameters, and define it."""
    kind = input_kind(inputs)
    call = ", ".join([*kind.columns, *(f"{key}=..." for key in defaults)])
    try:
        signature = inspect.signature(reference)
        classes = {"num_classes": 2} if kind.has_classes and "num_classes" in signature.parameters else {}
        signature.bind(*kind.columns, **{**classes, **defaults})
    except (TypeError, ValueError) as error:
        raise UsageError(f'metric "{name}" must be a function that takes ({call}): {error}') from None
    if kind.columns == ("preds", "target") and (first := next(iter(signature.parameters))) in _TARGETS:
        raise UsageError(f'metric "{name}" takes {first} first, but is called with ({call}). Swap the two.')
    summary = (inspect.getdoc(reference) or "").partition("\n")[0]
    return CustomDefinition(
        name, inputs, summary, reference, dict(defaults), fixed_size, counts, excluded=("large-scale", "nan")
    )


def _fits(value: Any, default: Any) -> bool:
    """Tell whether `value` has the type of `default`, for the types that a config file can mix up."""
    if isinstance(default, bool | str):
        return isinstance(value, type(default))
    if isinstance(default, int | float):
        return isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return True


def _wide_copy(column: Any, part: slice) -> Any:
    """Copy some rows, with floats as float64. A user's reference may write to its arguments."""
    if isinstance(column, Mapping):
        return {key: _wide_copy(values, part) for key, values in column.items()}
    values = np.atleast_1d(column)[part]
    return values.astype(np.float64 if values.dtype.kind == "f" else values.dtype)


def _all_nan(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_all_nan, value.values()))
    return bool(np.size(value) and np.isnan(value).all())


def _typical_size(value: Any, samples: list[Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _typical_size(part, [sample[key] for sample in samples]) for key, part in value.items()}
    if not samples:
        return 0.0
    sizes = np.abs(np.array(samples, dtype=np.float64))
    # The median, so that one part on which a ratio blows up loosens nothing.
    return np.median(np.where(np.isfinite(sizes), sizes, 0.0), axis=0)
