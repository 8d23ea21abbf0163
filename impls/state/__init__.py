"""Holds a metric's declared states, and merges them over ranks. docs/state.md has a worked example.

A `State` declares one value and its reduction. It is fixed-size, or ragged if it grows by rows. The local
state is one rank's values, and the merged state is all ranks' values after reduction. A sync strategy is a
choice of collectives that leads from one to the other. `StatefulMetric`, in metric.py, ties these together.
"""

from .declaration import State
from .merged import MergedState

__all__ = ["SYNCS", "MergedState", "State"]

SYNCS = ("packed", "per-state-gather", "per-state-reduce", "coalesced", "rank-zero")
"""The names of the sync strategies, the default first."""
