"""Scenarios on the tensors that carry the rows: their type, their memory and the mode they arrive in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..program import Columns
from .builder import Drafts, Setting

_PAST_HALF = 4099
"""Rows that neither half type can count."""


def float16(setting: Setting) -> Drafts:
    """Inputs in float16, whose terms all fit that type and whose sums and counts do not."""
    return _half(setting, "float16")


def bfloat16(setting: Setting) -> Drafts:
    """Inputs in bfloat16, with small batches after a large one, which a sum in that type would drop."""
    return _half(setting, "bfloat16")


def float64(setting: Setting) -> Drafts:
    """Inputs in float64."""
    yield setting.draft(dtype="float64").epoch()


def reused_buffer(setting: Setting) -> Drafts:
    """Every batch in the same tensors, which are overwritten after each update."""
    yield setting.draft(manner="reused").update().epoch()


def strided(setting: Setting) -> Drafts:
    """Views: every second element, column by column, and off the storage's alignment."""
    for manner in ("strided", "transposed", "unaligned"):
        yield setting.draft(manner=manner).update(33).update(33).compute()


def requires_grad(setting: Setting) -> Drafts:
    """Inputs that are part of an autograd graph, which must not be kept alive."""
    yield setting.draft(manner="with_grad").epoch()


def inference_mode(setting: Setting) -> Drafts:
    """Updates under `torch.inference_mode()`, and the compute after it."""
    yield setting.draft(manner="in_inference_mode").epoch()


def autocast(setting: Setting) -> Drafts:
    """Updates under `torch.autocast`, which turns a product of matrices into half precision."""
    yield setting.draft(manner="under_autocast").update().update(_PAST_HALF).compute()


def _half(setting: Setting, dtype: str) -> Drafts:
    def whole_numbers(first: NDArray[Any], *others: NDArray[Any]) -> Columns:
        """Below 256, so that they and their differences are exact in both types."""
        if setting.inputs == "regression":
            target, error = 60 + 12 * others[0], first - others[0]
            return (target + np.sign(error) * np.minimum(15 + 25 * abs(error), 50)).round(), target.round()
        if setting.inputs == "weighted":
            return (10 * first).round(), (12 * others[0]).round() + 5
        return first, *others

    yield setting.draft(whole_numbers, dtype=dtype).update(_PAST_HALF).update(9, times=40).compute()
