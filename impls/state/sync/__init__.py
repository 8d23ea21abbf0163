"""Merges states over ranks, by one of five strategies that give the same values by different collectives."""

from .communicator import Gather
from .synchronizer import Synchronizer, joined, merge_by

__all__ = ["Gather", "Synchronizer", "joined", "merge_by"]
