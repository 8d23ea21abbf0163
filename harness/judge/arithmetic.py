"""Finds out which arithmetic a metric does, since that sets its tolerance and the type of its input does not.

An accuracy only compares its bfloat16 logits, and is as exact as on float32 ones. A sum of them is not.
"""

import re
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode

from .expectation import HALF_TOLERANCE

_PRODUCTS = re.compile(r"mm_?$|matmul|mv_?$|einsum|linear|conv\d|attention|cov$|corrcoef")
_SUMS = re.compile(r"add|sum|mean|norm|var|std|dot|loss|entropy|dist|prod|lerp|similar|pool|numpy|__array__")


class ArithmeticProbe(TorchFunctionMode):
    """Spoils every half-precision sum in its `with` block, so that the entries which rest on one change."""

    def __init__(self) -> None:
        super().__init__()
        self.half_sums: set[str] = set()
        """The half-precision types in which numbers were added, or handed to NumPy, which may add them."""
        self.differs_on_gpus = False
        """Whether a GPU may give another value than a CPU, by rounding products or breaking ties in top-k."""
        self._random = Random(0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name, dtype = getattr(func, "__name__", ""), str(getattr(result, "dtype", "")).removeprefix("torch.")
        product = bool(_PRODUCTS.search(name))
        self.differs_on_gpus |= product or name == "topk"
        if dtype not in HALF_TOLERANCE or not (product or _SUMS.search(name)):
            return result
        self.half_sums.add(dtype)
        if isinstance(result, np.ndarray):
            return result / 2  # Exact, so that what only ranks the scores stays as it is.
        # Each by another factor, which no ratio of two sums cancels.
        return result.mul_(self._random.uniform(0.8, 0.95))
