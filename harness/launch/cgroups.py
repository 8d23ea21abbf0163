"""Moved."""

from .resources import memory_bytes

__all__ = ["memory_bytes"]
