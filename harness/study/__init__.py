"""From a request to a stored run: take stock, plan, then work through the tasks."""

from .setup import Setup, set_up

__all__ = ["Setup", "set_up"]
