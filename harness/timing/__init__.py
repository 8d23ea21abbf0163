"""Times the implementations in a case, and verifies the value of every timed round.

contender  An implementation with one sync strategy, or a baseline that is timed for scale.
turn       One contender's pass over the workload. Its updates are one timed span, and its compute another.
round      One turn for each contender, in a seeded random order.
launch     The rounds that one fresh group of ranks runs, after a warm-up.
side       One version of the code under test. `run` times one side, and `check` two, turn and turn about.

In the supervisor, `isolation` first verifies each contender alone. `loop` then starts launches until the
`stopping` rule is satisfied, and a `case_runner` drives each. In every rank a `worker` runs the turns: the
`stopwatch` takes the spans, the `recorder` copies the inputs, and `gathering` finds the expected value.
"""

from .case_runner import CaseRunner
from .loop import time_cases, verify_cases
from .outcome import CaseFailed

__all__ = ["CaseFailed", "CaseRunner", "time_cases", "verify_cases"]
