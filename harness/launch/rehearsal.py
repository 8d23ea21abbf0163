"""Moved."""

from ..backends import backend_for


def starts_slowly(device: str) -> bool:
    return backend_for(device).starts_slowly
