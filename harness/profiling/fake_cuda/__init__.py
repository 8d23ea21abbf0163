"""A stand-in for a GPU, which computes on the CPU and says where a real one would make the host wait.

    with stand_in() as gpu:
        scores = torch.rand(8, 3, device=DEVICE)
        gpu.syncs.clear()
        scores.max().item()
    gpu.syncs   # [Site(where="example.py:4", source="scores.max().item()", operation="item")]

Code inside the block sees `cuda:0`, and mixing it with the CPU raises as CUDA would. It is a model: the tests
marked `gpu` hold it to a real device.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch

from ..syncs import SyncLog
from .calls import DEVICE, FakeCudaCalls
from .operators import FakeCudaOperators
from .tensor import CannotPredict

__all__ = ["DEVICE", "CannotPredict", "fake_cuda"]


@contextmanager
def fake_cuda() -> Iterator[SyncLog]:
    calls = FakeCudaCalls()
    wait = calls.wrap_wait(lambda *_, **__: None)
    with (
        patch.object(torch.cuda, "synchronize", wait),
        patch.object(torch.accelerator, "synchronize", wait),
        FakeCudaOperators(calls.log_wait),
        calls,
    ):
        yield calls
