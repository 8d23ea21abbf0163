"""Merging states across ranks: five strategies that give the same values by different collectives."""

from .communicator import Gather
from .synchronizer import Synchronizer

__all__ = ["Gather", "Synchronizer"]
