"""A metric's definition, which checks its parameters and runs its reference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from ..errors import UsageError, suggest
from ..inputs import OWN, InputKind, input_kind
from ..inputs.batch import Batch, arguments, count_rows
from ..inputs.kind import Params
from .expectation import HALF_EPSILON, Expectation
from .parameters import check_values


@dataclass(frozen=True)
class Definition:
    name: str
    inputs: str
    summary: str
    reference: Callable[..., Any] | None
    """Takes the columns and the parameters; `expect` calls it. A user's metric may have none."""
    defaults: Params = field(default_factory=dict)
    fixed_size: bool = True
    """Whether a state of constant size is enough, however many rows there are."""
    counts: bool = False
    """Whether inputs are only compared and counted, so that half precision excuses no error."""
    excluded: tuple[str, ...] = ()
    """The perturbations of its input kind that lead outside the metric's domain."""
    ratio_class: int | None = None
    """If it divides by a count of mistakes: the class, 0 or -1, whose hits show an error in that count."""
    catalogued: ClassVar[bool] = True
    """Whether it ships with metricbench. A user's reference has an unknown domain, cost and accuracy."""

    @property
    def kind(self) -> InputKind:
        return OWN if self.inputs == OWN.name else input_kind(self.inputs)

    @property
    def oracle(self) -> Literal["reference", "one-process"]:
        """What its values are compared with."""
        return "one-process" if self.reference is None else "reference"

    def resolve(self, given: Params) -> dict[str, Any]:
        """Check the given parameters and fill in the defaults. Raise `UsageError` for bad ones."""
        known = self._parameters
        for name in given:
            if name not in known:
                advice = suggest(str(name), known) if known else "It takes none."
                raise UsageError(f'{self.name} has no parameter "{name}". {advice}')
        params = {**self.defaults, **given}
        if "num_classes" in known and "num_classes" not in params:
            raise UsageError(f"{self.name} needs num_classes, the number of classes, as in num_classes=10")
        return self._check(params)

    def min_classes(self, given: Params) -> int:
        """Return the fewest classes at which a row can be wrong: of k classes, all are in the top k."""
        k = {**self.defaults, **given}.get("k")
        return max(k + 1, 2) if isinstance(k, int) and self.kind.has_classes else 2

    def expect(self, rows: Batch, params: Params, dtype: str) -> Expectation:
        """Run the reference on all ranks' rows, which the implementation saw as `dtype`.

        Raises `UsageError` for rows that are not inputs of this metric.
        """
        if self.kind.columns:
            rows = self._as_columns(rows)
        if count_rows(rows) == 0 or (self.kind.columns and not _length(arguments(rows)[0])):
            return Expectation(np.nan, undefined="there are no rows")
        # A workload's settings may hold more than the metric's parameters.
        given = {**self.defaults, **{name: params[name] for name in self._parameters if name in params}}
        with np.errstate(all="ignore"):
            expectation = self._evaluate(rows, given)
        if dtype in HALF_EPSILON and not self.counts:
            return replace(expectation, tolerance=2 * HALF_EPSILON[dtype])
        return expectation

    @property
    def _parameters(self) -> list[str]:
        return [*self.defaults, *(["num_classes"] if self.kind.has_classes else [])]

    def _check(self, params: Params) -> dict[str, Any]:
        return check_values(self.name, params)

    def _as_columns(self, rows: Batch) -> Batch:
        """Check that `rows` has the columns of the input kind, with as many rows each."""
        columns = self.kind.columns
        if isinstance(rows, dict) and rows.keys() == set(columns):
            rows = tuple(rows[name] for name in columns)
        if len(rows) != len(columns) or isinstance(rows, dict):
            raise UsageError(f"{self.name} takes ({', '.join(columns)}), but a batch has {len(rows)} parts")
        lengths = [_length(column) for column in arguments(rows)]
        if len(set(lengths)) > 1:
            found = ", ".join(f"{name} has {length}" for name, length in zip(columns, lengths, strict=True))
            raise UsageError(f"{self.name} needs as many rows in each input, but {found}")
        return rows

    def _evaluate(self, rows: Batch, params: Params) -> Expectation:
        assert self.reference is not None
        try:
            expectation: Expectation = self.reference(*rows, **params)
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None
        return expectation


def _length(column: Any) -> int:
    if isinstance(column, Mapping):
        return _length(next(iter(column.values()), ()))
    return len(column if isinstance(column, list) else np.atleast_1d(column))
