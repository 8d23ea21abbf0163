"""Timed, verified rounds.

On the supervisor, `schedule` verifies each contender `alone`, then times those that passed on a shared
`bench`. On each rank, a `station` runs the turn that the bench asks for: the `stopwatch` takes the spans,
the `tape` keeps the inputs, and the `referee` holds the value to the reference.
"""

from .alone import admit
from .bench import Bench
from .outcome import BenchFailed
from .schedule import time_cases

__all__ = ["Bench", "BenchFailed", "admit", "time_cases"]
