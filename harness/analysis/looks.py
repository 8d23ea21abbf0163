"""When the launches so far are tested, if more are added until a question is decided.

Testing after every launch would find a difference sooner or later, even between equals. So there is a fixed
schedule of tests, called *looks*, and the looks share one error rate. `run` and the gate use the same one.
"""

import math

LOOKS = 7
"""The most looks that a case gets."""

FEWEST_LAUNCHES = 3
"""The launches before a first look. With two, Student's interval is too wide to decide anything."""


def launches_at(look: int, first: int) -> int:
    """Count the launches due at a look (from 0). Each look adds half, so a few cover a long budget."""
    return math.ceil(max(first, FEWEST_LAUNCHES) * 1.5**look)


def share_of_error(launches: int, first: int) -> float:
    """Return the share of a run's error rate that the look after this many launches may spend.

    The first look gets half, since most cases end there and their intervals are published. The later ones
    share the other half, which costs little, since more launches make Student's interval much narrower.
    """
    return 1 / 2 if launches <= launches_at(0, first) else 1 / 2 / (LOOKS - 1)
