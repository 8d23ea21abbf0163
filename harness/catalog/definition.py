"""A metric's definition, and the judging of a computed value against it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import UsageError, suggest
from .inputs import Params, input_kind


@dataclass(frozen=True)
class Comparison:
    passed: bool
    error: float | None
    """The largest relative error; None where the values cannot be subtracted."""
    reason: str = ""


@dataclass(frozen=True)
class Expectation:
    """The right answer for some rows. Small and picklable, so it can be cached and sent between processes."""

    value: Any

    def compare(self, computed: Any) -> Comparison:
        """Judge one rank's result, given as NumPy arrays or a dictionary of them. Never raises."""
        if np.shape(computed) != np.shape(self.value):
            return Comparison(False, None, f"shape {np.shape(computed)}, expected {np.shape(self.value)}")
        error = float(np.max(np.abs(computed - self.value) / np.maximum(np.abs(self.value), 1e-300)))
        return Comparison(error <= 1e-4, error, "" if error <= 1e-4 else f"relative error {error:.3g}")


@dataclass(frozen=True)
class Definition:
    name: str
    inputs: str
    summary: str
    reference: Callable[..., Any]
    defaults: Params = field(default_factory=dict)
    fixed_size: bool = True
    """Whether a state of constant size is enough, however many rows there are."""

    def resolve(self, given: Params) -> dict[str, Any]:
        """The given parameters, checked, with defaults filled in. Raises `UsageError`."""
        known = {*self.defaults, *(["num_classes"] if input_kind(self.inputs).has_classes else [])}
        for name in given:
            if name not in known:
                raise UsageError(f'{self.name} has no parameter "{name}". {suggest(name, known)}')
        return {**self.defaults, **given}

    def expect(self, rows: tuple[Any, ...], params: Params, dtype: str) -> Expectation:
        """Run the reference on all ranks' rows, which the implementation saw as `dtype`."""
        wide = [column.astype(np.float64) if column.dtype.kind == "f" else column for column in rows]
        return Expectation(self.reference(*wide, **{name: params[name] for name in self.defaults}))


def define(name: str, inputs: str, reference: Callable[..., Any], defaults: Mapping[str, Any]) -> Definition:
    """The definition behind `@mb.metric`."""
    return Definition(name, inputs, (reference.__doc__ or "").strip(), reference, defaults, fixed_size=False)
