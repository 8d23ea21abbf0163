"""Moved."""

from ..backends.fake_cuda import DEVICE, fake_cuda

__all__ = ["DEVICE", "fake_cuda"]
