"""The base class of input kinds whose columns are Python lists, such as sentences or the boxes of images."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

from numpy.random import Generator

from ..errors import UsageError
from .batch import Batch, map_arguments
from .kind import Columns, InputKind, Params, Shape
from .saved import Preference


class ListInputs(InputKind):
    """Each column has one item a row: a text, or any tree of arrays, which a metric gets as tensors.

    A row has a length, such as its number of words. In a timed case that is the axis `shape`.
    """

    model = None
    saved_forms: ClassVar[Preference] = ()
    usual_axes: ClassVar[Params] = {"batch_size": 8, "shape": "20", "batches": 4}
    has_plain_read = False

    @abstractmethod
    def draw_rows(self, rng: Generator, rows: int, length: int, params: Params) -> Columns:
        """Draw plausible rows of this length to time a metric on."""

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        return self.draw_rows(rng, rows, int(self.usual_axes["shape"]), params)

    def timed_shape(self, asked: str | None) -> str | None:
        """A shape of several dimensions is meant for the other metrics of its study."""
        return asked if asked and asked.isdecimal() else self.usual_axes["shape"]

    def as_rows(self, argument: Any) -> Any:
        """Return an argument of `update()` as a list of rows. A DataLoader collates them into a tuple."""
        return list(argument) if isinstance(argument, tuple) else argument

    def in_usual_form(self, batch: Batch) -> Batch:
        return map_arguments(self.as_rows, batch)

    def column_of(self, rows: Sequence[Any]) -> Any:
        return list(rows)

    def flatten(self, columns: Sequence[Any]) -> Columns:
        return tuple(columns)

    def fold(self, columns: Sequence[Any], shape: Shape) -> Columns:
        return tuple(columns)

    def readout(self, classes: Any) -> NoReturn:
        raise UsageError(f"no shipped model gives {self.name}, so write a workload of your own for them")

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        return set()
