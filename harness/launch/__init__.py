"""Starts groups of ranks, runs functions on them under a deadline, and cleans up. It knows no metrics.

    with Launcher().start(2) as group:
        group.call(lambda rank: rank.index * 10)   # [0, 10], or raises JobFailed

    supervisor ── fork server ── node agent ── rank, rank, ...
        └────────────── channel ─────┘

supervisor   The process that the user started. It holds the deadline, since a hung rank cannot.
fork server  A process that has the libraries imported, so that a group starts in a tenth of a second.
node agent   The parent of one group's ranks on one machine. It relays calls to them, watches them, and kills
             them when its channel to the supervisor closes.
hash seed    The PYTHONHASHSEED of a fork server. Forked ranks share it, so a group that must hash strings
             in two ways takes half of its ranks from a second server, under a second node agent.
group        Ranks that form one torch.distributed job. A `RankPool` keeps one alive between uses.
spare        A group that was started before it is needed, and has run nothing.
note         A rank's word on what it does next, such as "compute()". Each note restarts the deadline.

A job that fails because of the machine, as on a full disk, raises `MachineFault` and never `JobFailed`.
"""

from .failure import Failure, JobFailed
from .group import Group
from .launcher import Launcher
from .pool import RankPool
from .rank import Rank
from .spares import Spares

__all__ = ["Failure", "Group", "JobFailed", "Launcher", "Rank", "RankPool", "Spares"]
