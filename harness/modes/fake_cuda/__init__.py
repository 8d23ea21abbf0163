"""A fake CUDA device, which computes on the CPU and logs where a real GPU would make the host wait.

    with fake_cuda() as gpu:
        scores = torch.rand(8, 3, device=DEVICE)
        gpu.syncs.clear()
        scores.max().item()
    gpu.syncs   # [CallSite(where="example.py:4", source="scores.max().item()", operation="item")]

Code inside the block sees `cuda:0`, and mixing it with the CPU raises as CUDA would. It is a model, and the
tests marked `gpu` compare it with a real device. `calls` intercepts torch's Python functions, `operators`
runs the operators below them, and `rules` says what CUDA would do.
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
