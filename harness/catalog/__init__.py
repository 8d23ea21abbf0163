"""What each metric means: its inputs, parameters, NumPy float64 reference and tolerance. No torch here."""

from .definition import Comparison, Definition, Expectation, define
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
