"""What each metric means: its inputs, parameters, NumPy float64 reference and tolerance. No torch here."""

from .custom import define
from .definition import Definition
from .expectation import Comparison, Expectation
from .inputs import INPUT_KINDS, InputKind, input_kind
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
