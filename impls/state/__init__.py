"""Declared state."""

from .declaration import State

__all__ = ["State"]
