"""Finds out which arithmetic a metric does, since that sets its tolerance and the type of its input does not.

An accuracy only compares its bfloat16 logits, and is as exact as on float32 ones. A sum of them is not.
"""

import re
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode

from .expectation import HALF_TOLERANCE

_PRODUCTS = re.compile(r"mm_?$|matmul|mv_?$|einsum|linear|conv\d|attention|cov$|corrcoef")
_SUMS = re.compile(
    r"add|sum|mean|norm(?!alize)|var|std|dot|loss|entropy|dist|prod|lerp|similar|pool|numpy|__array__"
)


class ArithmeticProbe(TorchFunctionMode):
    """Spoils every half-precision sum in its `with` block, so that the entries which rest on one change."""

    def __init__(self) -> None:
        super().__init__()
        self.half_sums: set[str] = set()
        """The half-precision types in which numbers were added, or handed to NumPy, which may add them."""
        self.differs_on_gpus = False
        """Whether a GPU may give another value than a CPU, by rounding products or breaking ties in top-k."""
        # Powers of two round nothing, so scores keep their order. They differ, or a ratio would cancel them.
        self._factors = cycle((1 / 2, 1 / 4, 1 / 16, 1 / 2, 1 / 16))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name, dtype = getattr(func, "__name__", ""), str(getattr(result, "dtype", "")).removeprefix("torch.")
        product = bool(_PRODUCTS.search(name))
        self.differs_on_gpus |= product or (name == "topk" and _has_ties(*args, **(kwargs or {})))
        if dtype not in HALF_TOLERANCE or not (product or _SUMS.search(name)):
            return result
        self.half_sums.add(dtype)
        if isinstance(result, np.ndarray):
            return result.astype(np.float32)  # NumPy then adds with more digits, and compares as before.
        return result.mul_(next(self._factors))


def _has_ties(input: Any, k: int, dim: int = -1, *_: Any, **__: Any) -> bool:
    """Take the arguments of `torch.topk`."""
    return bool((input.sort(dim).values.diff(dim=dim) == 0).any())
