"""Makes the definition for `@mb.metric`, whose reference is a user's NumPy function."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from traceback import extract_tb
from typing import Any

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from ..inputs import OWN, InputKind, input_kind
from ..inputs.batch import Batch, Rows, arguments, call, leaves, map_leaves
from ..inputs.kind import Columns, Params, Perturbations
from ..inputs.own import OwnBatches
from ..judge.expectation import HALF_TOLERANCE, Expectation, finite
from ..judge.values import all_nan, entries, form_mismatch, has_infinity, unreadable, value_of
from .definition import Definition
from .parameters import whole_number

PARTS = 5
_NUDGE = 1e-6

_TARGETS = ("target", "targets", "y_true", "label", "labels", "truth")


@dataclass(frozen=True)
class CustomDefinition(Definition):
    """A user's metric. Nothing is known of its reference and parameters but what the user has declared."""

    known_limits = False
    in_plugin = True
    flat_rows = False

    @property
    def takes_labels(self) -> bool:
        return False

    def _all_perturbations(self) -> Perturbations:
        return self.kind.perturbations() | self.kind.for_custom_metrics()

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        return self.kind.without_ties(rng, *super().draw_shard(rng, rows, params, tilt))

    def may_set(self, parameter: str) -> bool:
        return False

    def takes_drawn_rows(self, own: OwnBatches) -> bool:
        return own.fit(self.kind)

    def expect(self, rows: Batch, params: Params, dtype: str) -> Expectation:
        """Half precision widens the tolerance only of entries that move with the inputs, as no count does."""
        exact = super().expect(rows, params, "float32")
        if dtype not in HALF_TOLERANCE or self.counts or not exact.defined:
            return exact
        moving = entries(exact.value)
        if any(map(_has_fractions, leaves(rows))):
            for step in (
                _NUDGE,
                -_NUDGE,
            ):  # One of the two leaves a score that is on a threshold on its side.
                nudged = entries(
                    super().expect(map_leaves(partial(_nudged, step), rows), params, "float32").value
                )
                moving = {
                    path: one for path, one in moving.items() if not np.array_equal(one, nudged.get(path, ()))
                }
        return replace(exact, wider=dict.fromkeys(moving, HALF_TOLERANCE[dtype]))

    def _check(self, params: Params) -> dict[str, Any]:
        for name, default in self.defaults.items():
            if not _fits(params[name], default):
                raise UsageError(
                    f"{self.name}: {name} must be of type {type(default).__name__}, "
                    f"like its default {default!r}, not {params[name]!r}"
                )
        checked = dict(params)
        if (name := self.kind.classes_parameter) in params and self.kind.has_classes:
            checked[name] = whole_number(self.name, name, params[name], least=2)
        return checked

    def _evaluate(self, rows: Batch, params: Params) -> Expectation:
        assert self.reference is not None
        if self.kind.classes_parameter not in {*self.defaults, *inspect.signature(self.reference).parameters}:
            params = {name: value for name, value in params.items() if name != self.kind.classes_parameter}
        shape: Any = getattr(arguments(rows)[0], "shape", ())
        classes = params.get("num_classes")
        # Maps have their classes second, and sequences last.
        if self.kind.has_classes and classes and len(shape) > 1 and classes not in (shape[1], shape[-1]):
            raise UsageError(f"{self.name}: the scores have {shape[1]} classes, but num_classes is {classes}")
        try:
            result = self._call(rows, params)
        except (ValueError, ArithmeticError) as error:
            # This is how scikit-learn and SciPy refuse rows on which their metric has no value.
            return Expectation(np.nan, undefined=f"the metric's reference raised {self._describe(error)}")
        except Exception as error:
            hint = ""
            if any(isinstance(one, list) for one in arguments(rows)):
                hint = ". If an argument's shape changes between batches, it is passed as a list of its rows"
            raise UsageError(f"the reference of {self.name} raised {self._describe(error)}{hint}") from error
        value = value_of(result)
        if not entries(value) or unreadable(value):
            raise UsageError(
                f"the reference of {self.name} returned {result!r:.60}. "
                "It must return a number, an array, a string or a dictionary of them."
            )
        undefined = "the metric's reference gives NaN" if all_nan(value) else ""
        # On finite rows, an infinity from a user's function is more likely an overflow than what is meant.
        if has_infinity(value) and not any(map(has_infinity, leaves(rows))):
            undefined = "the metric's reference is infinite, although all inputs are finite"
        return Expectation(value, self._scale(value, rows, params), undefined)

    def _call(self, rows: Batch, params: Params) -> Any:
        assert self.reference is not None
        with warnings.catch_warnings(action="ignore"):
            return call(partial(self.reference, **params), map_leaves(_wide_copy, rows))

    def _describe(self, error: Exception) -> str:
        file = getattr(getattr(self.reference, "__code__", None), "co_filename", "")
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
        place = f" ({PurePath(file).name}, line {lines[-1]})" if lines else ""
        return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"

    def _scale(self, value: Any, rows: Batch, params: Params) -> Any:
        """Estimate the size of the value's terms from parts of the rows, over which they do not cancel."""
        named = Rows.of(rows)
        edges = np.linspace(0, len(named), min(PARTS, len(named)) + 1).astype(int)
        samples = []
        for start, stop in pairwise(edges):
            try:
                sample = value_of(self._call(named.select(slice(start, stop)).listed(), params))
            except Exception:  # Nothing obliges the function to take so few rows; the check gets stricter.
                continue
            if not form_mismatch(sample, value):
                samples.append(sample)
        return _typical_size(value, samples)


def define(
    name: str,
    inputs: str | None,
    reference: Callable[..., Any] | None,
    defaults: Mapping[str, Any],
    *,
    fixed_size: bool = False,
    counts: bool = False,
) -> Definition:
    """Define a user's metric. Without `inputs` it takes its own batches, and it may have no `reference`."""
    if inputs is not None and reference is not None:
        _check_signature(name, input_kind(inputs), reference, defaults)
    summary = ((reference and inspect.getdoc(reference)) or "").partition("\n")[0]
    return CustomDefinition(
        name,
        inputs or OWN.name,
        summary,
        reference,
        dict(defaults),
        fixed_size,
        counts,
        excluded=("large-scale", "nan"),
    )


def _check_signature(name: str, kind: InputKind, reference: Callable[..., Any], defaults: Params) -> None:
    wanted = ", ".join([*kind.columns, *(f"{key}=..." for key in defaults)])
    try:
        signature = inspect.signature(reference)
        takes_classes = kind.has_classes and kind.classes_parameter in signature.parameters
        classes = {kind.classes_parameter: 2} if takes_classes else {}
        signature.bind(*kind.columns, **{**classes, **defaults})
    except (TypeError, ValueError) as error:
        raise UsageError(f'metric "{name}" must be a function that takes ({wanted}): {error}') from None
    if kind.columns == ("preds", "target") and (first := next(iter(signature.parameters))) in _TARGETS:
        raise UsageError(
            f'the function of metric "{name}" takes {first} first, but is called with ({wanted}). '
            "Swap its first two parameters."
        )


def _fits(value: Any, default: Any) -> bool:
    """Tell whether `value` has the type of `default`, for the types that a config file can mix up."""
    if isinstance(default, bool | str):
        return isinstance(value, type(default))
    if isinstance(default, int | float):
        return isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return True


def _wide_copy(leaf: Any) -> Any:
    """Copy an array as float64 or int64, in which no sum wraps round. A reference may write to it."""
    if not isinstance(leaf, np.ndarray | np.generic):
        return leaf
    return leaf.astype({"f": np.float64, **dict.fromkeys("biu", np.int64)}.get(leaf.dtype.kind, leaf.dtype))


def _has_fractions(leaf: Any) -> bool:
    """Floats that are all whole numbers may be labels."""
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f" and bool((leaf % 1 > 0).any())


def _nudged(step: float, leaf: Any) -> Any:
    """Move each number a little, and keep their order. Not all move alike, since a ratio would hide that."""
    return leaf * (1 + step * np.tanh(np.abs(leaf, dtype=np.float64))) if _has_fractions(leaf) else leaf


def _typical_size(value: Any, samples: list[Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _typical_size(part, [sample[key] for sample in samples]) for key, part in value.items()}
    if not samples:
        return 0.0
    # The median, so that one part on which a ratio blows up loosens nothing.
    return np.median(np.abs([finite(one) for one in samples]), axis=0)
