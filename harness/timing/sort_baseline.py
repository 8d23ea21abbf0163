"""The `plain-sort` baseline, for the metrics that rank scores: one sort of all that a round has given."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ..inputs.batch import Batch, arguments


class PlainSort:
    """Sorts each column's scores in `compute()`, by `numpy.sort` on a CPU and by `torch.sort` elsewhere.

    The batches are joined and transposed beforehand, and half precision is widened, none of which is timed.
    """

    def __init__(self, schedule: Sequence[Batch]) -> None:
        scores = torch.cat([arguments(batch)[0] for batch in schedule]).movedim(0, -1)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32)).contiguous()
        self._sort: Callable[[], object] = partial(np.sort, scores.numpy()) if scores.is_cpu else scores.sort

    def reset(self) -> None:
        pass

    def update(self, *inputs: Any) -> None:
        pass

    def compute(self) -> None:
        self._sort()
