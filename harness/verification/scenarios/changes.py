"""Changes to drawn rows that several scenarios make. Each leaves the rows valid inputs of their kind."""

from typing import Any

from numpy.typing import NDArray

from ..program import Columns

_MEASURES = {"classification": 1, "regression": 2, "weighted": 2, "examples": 1}
"""How many leading columns are free to take any size."""


def scaled(inputs: str, factor: float, *columns: NDArray[Any]) -> Columns:
    count = int(factor < 1) if inputs == "ranking" else _MEASURES.get(inputs, 0)
    return tuple(column * factor if index < count else column for index, column in enumerate(columns))


def shifted(inputs: str, offset: float, *columns: NDArray[Any]) -> Columns:
    count = 1 if inputs == "weighted" else _MEASURES.get(inputs, 0)
    return tuple(column + offset if index < count else column for index, column in enumerate(columns))
