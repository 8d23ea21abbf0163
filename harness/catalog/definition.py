"""A metric's definition, which checks its parameters and runs its reference."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.random import Generator

from ..errors import UsageError, suggest
from ..inputs import OWN, InputKind, input_kind
from ..inputs.batch import Batch, arguments, count_rows
from ..inputs.kind import Columns, Params, Perturbations, Shape
from ..inputs.own import OwnBatches
from ..inputs.pieces import flat_pieces
from ..judge.expectation import HALF_TOLERANCE, Either, Expectation
from .parameters import check_values
from .totals import Summed, Tally, add_up

_NO_ROWS = Expectation(np.nan, undefined="there are no rows")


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
    optional: tuple[str, ...] = ()
    """The parameters that an implementation gets only where they are given."""
    shape: Shape = ()
    """The positions in a row where the user has chosen none, if they differ from its input kind's."""

    known_limits: ClassVar[bool] = True
    """Whether its domain, cost and accuracy are known. If so, scenarios may go up to their limits, and rows
    without a value are known to have none. A user's reference may just have failed on them."""
    in_plugin: ClassVar[bool] = False
    """Whether it comes from a user's code, so that its reference can be called only in a rank."""
    flat_rows: ClassVar[bool] = True
    """Whether its reference counts each pixel or token as a row, so that any two batches can be joined."""

    @property
    def kind(self) -> InputKind:
        return OWN if self.inputs == OWN.name else input_kind(self.inputs)

    @property
    def oracle(self) -> Literal["reference", "one-process"]:
        """What its values are compared with."""
        return "one-process" if self.reference is None else "reference"

    @property
    def usual_shape(self) -> Shape:
        return self.shape or self.kind.usual_shape

    @property
    def takes_labels(self) -> bool:
        """Whether its reference takes predicted labels in place of scores. One that ranks classes cannot."""
        return "k" not in self.defaults

    def perturbations(self) -> Perturbations:
        """Return those of its input kind that stay inside the metric's domain."""
        return {name: one for name, one in self._all_perturbations().items() if name not in self.excluded}

    def _all_perturbations(self) -> Perturbations:
        return self.kind.perturbations()

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        """Draw rows for a scenario, as `InputKind.draw_shard` does."""
        return self.kind.draw_shard(rng, rows, params, tilt)

    def may_set(self, parameter: str) -> bool:
        """Tell whether it has this parameter with the usual meaning, so that a scenario may set it."""
        return parameter in (*self.optional, *self.defaults)

    def takes_drawn_rows(self, own: OwnBatches) -> bool:
        """Tell whether its input kind's rows suit the metric too, given that it has these batches."""
        return True

    def resolve(self, given: Params) -> dict[str, Any]:
        """Check the given parameters and fill in the defaults. Raise `UsageError` for bad ones."""
        known, classes = self._parameters, self.kind.classes_parameter
        if self.kind.has_classes and classes != "num_classes" and "num_classes" in given:
            given = {classes: given["num_classes"]} | {k: v for k, v in given.items() if k != "num_classes"}
        for name in given:
            if name not in known:
                advice = suggest(str(name), known) if known else "It takes no parameters."
                raise UsageError(f'{self.name} has no parameter "{name}". {advice}')
        params = {**self.defaults, **given}
        if self.kind.has_classes and classes not in (*params, *self.optional):
            what = classes.removeprefix("num_")
            raise UsageError(f"{self.name} needs {classes}, the number of {what}, as in {classes}=10")
        return self._check(params)

    def min_classes(self, given: Params) -> int:
        """Return the fewest classes at which a row can be wrong: of k classes, all are in the top k."""
        k = {**self.defaults, **given}.get("k")
        return max(k + 1, 2) if isinstance(k, int) and self.kind.has_classes else 2

    def expect(self, rows: Batch, params: Params, dtype: str) -> Expectation:
        """Run the reference on all ranks' rows, which the implementation saw as `dtype`.

        Raises `UsageError` for rows that are not inputs of this metric.
        """
        if self.summed:
            return self.expect_tally(self.tally(rows, params, dtype), params, dtype)
        if self.kind.columns:
            rows = self._as_columns(rows)
        if count_rows(rows) == 0 or (self.kind.columns and not _length(arguments(rows)[0])):
            return _NO_ROWS
        with np.errstate(all="ignore"):
            return self._in_precision(self._evaluate(rows, self._given(params)), dtype)

    @property
    def summed(self) -> bool:
        """Whether `tally` and `expect_tally` can stand in for `expect`, so that no one holds all rows."""
        return isinstance(self.reference, Summed)

    def tally(self, rows: Batch, params: Params, dtype: str) -> Tally:
        """Count a batch of arrays or tensors piece by piece. Tallies of several batches add up."""
        assert isinstance(self.reference, Summed)
        columns = [one if hasattr(one, "detach") else np.atleast_1d(one) for one in self._as_columns(rows)]
        given = self._given(params) | {"dtype": dtype}
        with np.errstate(all="ignore"), self._named_errors():
            parts = (map(_as_array, piece) for piece in flat_pieces(self.kind, columns))
            return add_up(self.reference.tally(part, given) for part in parts)

    def expect_tally(self, tally: Tally, params: Params, dtype: str) -> Expectation:
        assert isinstance(self.reference, Summed)
        with np.errstate(all="ignore"):
            found = [self.reference.expectation(totals, self._given(params)) for totals in tally]
        first, *others = [self._in_precision(one, dtype) for one in found] or [_NO_ROWS]
        differing = (one for one in others if not np.array_equal(one.value, first.value, equal_nan=True))
        return reduce(Either.of, differing, first) if first.defined else first

    def _given(self, params: Params) -> dict[str, Any]:
        """Pick the metric's parameters out of a workload's settings, which may hold more."""
        return {**self.defaults, **{name: params[name] for name in self._parameters if name in params}}

    def _in_precision(self, expectation: Expectation, dtype: str) -> Expectation:
        if dtype in HALF_TOLERANCE and not self.counts:
            return replace(expectation, tolerance=HALF_TOLERANCE[dtype])
        return expectation

    @property
    def _parameters(self) -> list[str]:
        classes = [self.kind.classes_parameter] if self.kind.has_classes else []
        return list(dict.fromkeys([*self.defaults, *classes, *self.optional]))

    def _check(self, params: Params) -> dict[str, Any]:
        return check_values(self.name, params, binary_labels=self.kind.binary_labels)

    def _as_columns(self, rows: Batch) -> Batch:
        """Check that `rows` has the columns of the input kind, with as many rows each."""
        columns, rows = self.kind.columns, self.kind.in_usual_form(rows)
        if isinstance(rows, dict) and rows.keys() == set(columns):
            rows = tuple(rows[name] for name in columns)
        if len(rows) != len(columns) or isinstance(rows, dict):
            raise UsageError(
                f"{self.name} takes ({', '.join(columns)}), but a batch has {len(rows)} arguments"
            )
        lengths = [_length(column) for column in arguments(rows)]
        if len(set(lengths)) > 1:
            found = ", ".join(f"{name} has {length}" for name, length in zip(columns, lengths, strict=True))
            raise UsageError(f"{self.name} needs the same number of rows in each input, but {found}")
        return rows

    def _evaluate(self, rows: Batch, params: Params) -> Expectation:
        assert self.reference is not None
        with self._named_errors():
            expectation: Expectation = self.reference(*rows, **params)
        return expectation

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None


def _as_array(piece: Any) -> Any:
    """Read a tensor on the host. NumPy has no bfloat16, and float32 holds every such value exactly."""
    if isinstance(piece, np.ndarray):
        return piece
    return (piece.cpu().float() if "bfloat16" in str(piece.dtype) else piece).numpy(force=True)


def _length(column: Any) -> int:
    if isinstance(column, Mapping):
        return _length(next(iter(column.values()), ()))
    return len(column) if isinstance(column, list) else (np.shape(column) or (1,))[0]
