"""Timed, verified rounds.

On the supervisor, `schedule` verifies each contender `alone`, then times those that passed on a shared
`runner`. On each rank, a `worker` runs the turn that the bench asks for: the `stopwatch` takes the spans,
the `recorder` keeps the inputs, and the `referee` holds the value to the reference.
"""

from .case_runner import CaseRunner
from .isolation import admit
from .loop import time_cases
from .outcome import CaseFailed

__all__ = ["CaseFailed", "CaseRunner", "admit", "time_cases"]
