"""Timed, verified rounds.

On the supervisor, `schedule` verifies each contender `alone`, then times those that passed on a shared
`bench`. On each rank, a `station` runs the turn that the bench asks for: the `stopwatch` takes the spans,
the `tape` keeps the inputs, and the `referee` holds the value to the reference.
"""

from .case_runner import Bench
from .isolation import admit
from .loop import time_cases
from .outcome import BenchFailed

__all__ = ["Bench", "BenchFailed", "admit", "time_cases"]
