"""Defines what each metric means. It imports no torch, and shares no code with the implementations.

definition   A metric's name, input kind, parameters and reference. The catalogue is those that ship.
reference    The NumPy function that gives the right value from the rows of all ranks, in float64.
             It returns that as an expectation of the judge, with the size of its terms.

    expectation = DEFINITIONS["mae"].expect((np.array([1.0, 3.0]), np.array([2.0, 2.0])), {}, "float32")
    expectation.compare(1.0).passed   # True
"""

from .custom import define
from .definition import Definition
from .metrics import DEFINITIONS

__all__ = ["DEFINITIONS", "Definition", "define"]
