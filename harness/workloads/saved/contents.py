"""The interface through which a table's columns and an archive's arrays are read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ...inputs.saved import Parts


class Contents(ABC):
    """The named columns or arrays of an open file. A place is an index into `names`."""

    is_table = False
    """Whether each column has one value a row, so that scores take a column for each class."""

    def __init__(self, names: Sequence[object]) -> None:
        self.names = [str(name).strip() for name in names]
        self._previews: dict[int, NDArray[Any]] = {}

    def preview(self, place: int) -> NDArray[Any]:
        """Return a column's text or numbers, to choose by. What cannot be read is NaN or left out."""
        if place not in self._previews:
            self._previews[place] = self._preview(place)
        return self._previews[place]

    @abstractmethod
    def _preview(self, place: int) -> NDArray[Any]: ...

    @abstractmethod
    def load(self, inputs: Sequence[Sequence[int]]) -> Parts:
        """Read each input from its places. Raise `UsageError` for whatever cannot be read."""

    @abstractmethod
    def texts(self, places: Sequence[int]) -> list[list[str]]:
        """Read a sentence a row from each place, with every character as it is, or raise `UsageError`."""
