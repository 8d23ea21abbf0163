"""The interface of an input kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .batch import Batch
from .saved import NUMBERS, Preference, SavedColumn

if TYPE_CHECKING:
    import torch

Tensor: TypeAlias = "torch.Tensor"
Array = NDArray[Any]
Columns = tuple[Any, ...]
"""Arrays, or for a kind of `lists.py` lists, with one entry a row."""
Params = Mapping[str, Any]
"""A metric's parameters."""
Shape = tuple[int, ...]
Change = Callable[..., Columns]
"""Takes freshly drawn columns, which it may overwrite, and returns others that are valid inputs too."""
Perturbations = dict[str, list[Change]]
Readout = Callable[[Tensor, Tensor], Batch]
"""Turns a model's output, and what the model should have given, into a batch."""


class LongStream(NamedTuple):
    """The rows of the `long-stream` scenario, in which a float32 sum stops taking in single rows."""

    bulk: tuple[Any, ...]
    """Repeated to 2^24 rows."""
    extra: tuple[Any, ...]
    """Repeated to a sixteenth as many, so that the metric's value is not a trivial one."""
    singles: list[tuple[Any, ...]]
    """Single rows, each of which moves another of the sums."""
    repeats: int = 2000
    """How often each single row must come for its loss to exceed the tolerance."""
    terms: int = 1
    """How many rows each of `bulk` and `extra` stands for, as a sentence does for its words. At most 2^16."""


class InputKind(ABC):
    """Draws, validates, sizes and perturbs one form of batch, and reads it out of a model's output."""

    name: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ("preds", "target")
    has_classes = False
    """Whether the first column has a score for each class. The harness calls their number `num_classes`."""
    class_axis = 1
    classes_parameter = "num_classes"
    """The name under which the metrics take that number."""
    binary_labels = False
    """Whether its labels are 0 or 1, so that neither can be ignored."""
    ranks_scores = False
    """Whether its metrics need the order of all scores, so that sorting them is a baseline."""
    any_shape = False
    """Whether a row may hold many positions, such as pixels or tokens, each of which counts as a row does."""
    usual_shape: Shape = ()
    """The positions in a row where the user has chosen none."""
    positions_are_rows = True
    """If not, a metric needs each row whole, since it looks at a position together with its neighbours."""
    varied_shapes: tuple[Shape, Shape, Shape] = ((3, 5, 7), (1, 4, 1), (2, 3, 19))
    """The scenario `shapes` gives rows the last dimensions of these."""
    integer_params: ClassVar[Params] = {}
    """The parameters that suit the rows of the perturbation "integers". With any, `dtype` may be uint8."""
    model: Literal["classifier", "autoencoder"] | None = "classifier"
    """The model whose output `readout` takes, if any. An autoencoder's images do not fit in a CSV file."""
    unbounded = 0
    """How many leading columns may hold numbers of any size and sign."""
    saved_forms: ClassVar[Preference] = NUMBERS
    """Chooses among a file's columns that could each be the first input. Empty if no file can hold it."""
    saved_as_text = False
    """Whether a file's columns are sentences, which are given to the metric just as they are."""
    class_names = False
    """Whether a file may name the classes, in place of numbering them."""
    usual_axes: ClassVar[Params] = {}
    """Its own values for the axes that the user has not set, where the usual sizes would take too long."""
    most_rows = 1 << 62
    """A scenario gives a rank no more rows than this in one batch and its repeats."""
    has_tensors = True
    """Whether a batch holds any tensor. Otherwise it has no `dtype`, and no scenario on tensors applies."""
    has_plain_read = True
    """Whether reading its tensors once is the least that a metric must do, and so a baseline."""
    takes_lone_rows = False
    """Whether a batch of one row may also come as that row alone, as a string does without a list."""

    def row_names(self, dims: Shape) -> tuple[str, str]:
        """Say what titles call a row of this shape and, if it is a sequence, one of its items."""
        return "image" if len(dims) > 1 else "row", ""

    def least_shape(self, dims: int) -> Shape:
        """Return the fewest positions that a row of so many dimensions may have."""
        return (1,) * dims

    @abstractmethod
    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        """Draw plausible rows to time a metric on. Floats are float64, and labels int64."""

    @abstractmethod
    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        """Draw rows for a scenario: without ties, with every class if there is room, and of few digits.

        `tilt`, from 0 to 1, moves the distribution, so that no rank's or batch's value equals the whole's.
        """

    def timed_shape(self, asked: str | None) -> str | None:
        """Return the `shape` of a case, for a value of that axis."""
        return asked if self.any_shape else None

    def in_usual_form(self, batch: Batch) -> Batch:
        """Return a user's batch in the form that `draw` gives, if the kind allows others."""
        return batch

    def column_of(self, rows: Sequence[Any]) -> Any:
        """Make a column of rows that are written out in Python."""
        return np.array(rows)

    def by_position(self, columns: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        """Return views of arrays or tensors whose first dimensions are positions, and how many those are.

        Raise `UsageError` if the columns' shapes do not match.
        """
        return tuple(columns), 1

    def flatten(self, columns: Sequence[Any]) -> tuple[Any, ...]:
        """Make each position a row."""
        views, dims = self.by_position(columns)
        return tuple(one.reshape(prod(one.shape[:dims]), *one.shape[dims:]) for one in views)

    def fold(self, columns: Sequence[Array], shape: Shape) -> Columns:
        """Undo `flatten`: make rows of `shape` positions out of drawn ones."""
        return tuple(one.reshape(len(one) // prod(shape), *shape, *one.shape[1:]) for one in columns)

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        """Convert saved columns of equal length to a batch. Raise `UsageError` if they are not one."""
        return tuple(column.finite().flat().floats() for column in columns)

    @abstractmethod
    def readout(self, classes: Tensor) -> Readout:
        """Return the readout for a model with these class indices, which are on the model's device."""

    def row_size(self, num_classes: int | None) -> int:
        """Count the numbers in one row from `draw`, or in one word or box of a row that has a length."""
        return (num_classes or 1) + 1

    def fewest_rows(self, params: Params) -> int:
        """Return how many rows an ordinary batch of a scenario needs."""
        return 16

    def without_ties(self, rng: Generator, *columns: Array) -> Columns:
        """Remove the chance ties of `draw_shard`, which matter to no catalogue metric but may to a user's."""
        return columns

    def scale(self, factor: float) -> Change | None:
        """Return the change that multiplies the values by `factor`, or None if they would be invalid."""
        return _each_of(self.unbounded, lambda column: column * factor)

    def shift(self, offset: float) -> Change | None:
        """Return the change that adds `offset` to the values, or None if they would be invalid."""
        return _each_of(self.unbounded, lambda column: column + offset)

    def perturbations(self) -> Perturbations:
        """Return the changes for each perturbation. A scenario that needs a missing one does not apply."""
        changes = {
            "negative": self.shift(-16),
            # The mean is then some 600 deviations from zero. A stable float32 algorithm is within the
            # tolerance there, and the textbook formula for a variance is a hundred times beyond it.
            "offset": self.shift(1000),
            "tiny-scale": self.scale(1e-7),
            "large-scale": self.scale(2e6),
        }
        return {name: [change] for name, change in changes.items() if change}

    def for_custom_metrics(self) -> Perturbations:
        """Return the perturbations that differ for a user's metric, whose domain and accuracy are unknown."""
        return {"tiny-scale": [change]} if (change := self.scale(2.0**-10)) else {}

    def ignoring(self, label: int) -> list[Change]:
        """Return changes that give this label to some rows, and to all. A kind without labels has none."""
        return []

    def long_stream(self, params: Params) -> LongStream | None:
        """Return the rows of `long-stream`, or None if metrics of this kind keep no sums."""
        return None

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        """Name the perturbations that `rows` rows hold by chance. `columns` lists each repeated row once."""
        return {"ties"} if len(np.unique(columns[0])) < rows else set()


def count_classes(params: Params) -> int | None:
    """Return the number of classes, under either of its names."""
    classes: int | None = params.get("num_labels", params.get("num_classes"))
    return classes


def _each_of(count: int, function: Callable[[Array], Array]) -> Change | None:
    """Return the change that applies `function` to the first `count` columns, or None if that is none."""
    return (lambda *columns: (*map(function, columns[:count]), *columns[count:])) if count else None
