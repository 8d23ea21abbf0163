"""Define what a metric cost in an audited script."""

from .record import Record


class MetricCost(Record):
    """The calls of one metric, on the rank where they took longest. The recording's time is not in them."""

    metric: str
    """The line of the script that built it."""
    impl: str
    """Its class."""
    updates: int = 0
    update_seconds: float = 0.0
    computes: int = 0
    compute_seconds: float = 0.0
    share: float
    """Both times together, as a share of the command's wall time."""
    faster: str = ""
    """A faster catalogue implementation. Only audits of version 0.1 have one, since they timed them."""
