"""Disposable groups of ranks, with deadlines and clean-up. Knows nothing of metrics.

    supervisor ── fork server ── warden ── rank, rank, ...
        └─────────── channel ──────┘

The fork server has the libraries imported, so that a group starts in a tenth of a second. Each group has
one warden a node, which relays calls, watches its ranks and kills them when its channel closes. The
supervisor holds the deadline: nothing inside a rank can be trusted to.
"""

from .failure import Failure, JobFailed, NodeLost
from .group import Group
from .launcher import Launcher
from .rank import Rank

__all__ = ["Failure", "Group", "JobFailed", "Launcher", "NodeLost", "Rank"]
