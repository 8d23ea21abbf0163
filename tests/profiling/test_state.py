import logging
from array import array
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from metricbench.profiling.state import growth, state_bytes


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


def closure(value):
    return lambda: value


TENSOR, ARRAY = torch.zeros(10), np.zeros(10)


@pytest.mark.parametrize(
    ("held", "size"),
    [
        (TENSOR, 40),
        ([TENSOR, TENSOR[:2], TENSOR.detach()], 40),
        (TENSOR[:1], 40),
        (TENSOR.numpy(), 40),
        ([ARRAY[:2], ARRAY], 80),
        (np.array([TENSOR, None], dtype=object), 16 + 40),
        (torch.eye(3).to_sparse(), 3 * (16 + 4)),
        ([0, 0, 0.5, 10**400, np.float32(1)], 40),
        (Counter({0.5: 1, 0.25: 2}), 32),
        ((array("d", [1, 2]), bytearray(5)), 21),
        (Slotted({"rows": [ARRAY]}), 80),
        (closure(TENSOR), 40),
        (partial(TENSOR.add_, 1), 48),
        (torch.nn.Linear(2, 1), 12 + 2 * 8),
        ([torch, logging.getLogger(), Slotted, "text", True, None], 0),
    ],
)
def test_what_a_metric_holds_is_counted_once(held, size):
    metric = SimpleNamespace(held=held)
    metric.itself = metric
    assert state_bytes(metric) == size


@pytest.mark.parametrize(
    ("sizes", "gained"),
    [((8, 8, 8), 0), ((80, 160, 320), 160), ((64, 64, 128), 64), ((80, 100, 100), 0), ((80, 10, 20), 0)],
)
def test_growth_is_what_the_second_half_of_a_stream_adds(sizes, gained):
    assert growth(*sizes) == gained
