"""What each metric means: its inputs, parameters, NumPy float64 reference and tolerance. No torch here."""

from ..inputs.kinds import INPUT_KINDS, InputKind, input_kind
from .custom import define
from .definition import Definition
from .expectation import Comparison, Expectation
from .metrics import DEFINITIONS

__all__ = [
    "DEFINITIONS",
    "INPUT_KINDS",
    "Comparison",
    "Definition",
    "Expectation",
    "InputKind",
    "define",
    "input_kind",
]
