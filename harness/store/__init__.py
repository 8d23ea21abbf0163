"""Read and write runs on disk. This package imports no torch, and pandas only when a frame is asked for.

A *run* is a folder with a *manifest* (what was planned) and *records*: verdicts, timings and profiles.
A *case* is a metric at one combination of the axes (workload, world size and so on), in which several
*contenders* are timed. Each *launch* starts fresh ranks, and each of its *rounds* times every contender.

    failures = [verdict for verdict in load("results/reference").records.verdicts if verdict.failed]
"""

from .case import YOURS, Case, Contender, MetricSpec, Role, Subject, file_name
from .cost import MetricCost
from .manifest import FORMAT_VERSION, Commit, Environment, Manifest
from .profile import Profile, SyncSite
from .records import Records
from .run import Run, load
from .timings import Timings
from .verdict import FAILURES, RankState, Status, Verdict, plain
from .writer import RunWriter

__all__ = [
    "FAILURES",
    "FORMAT_VERSION",
    "YOURS",
    "Case",
    "Commit",
    "Contender",
    "Environment",
    "Manifest",
    "MetricCost",
    "MetricSpec",
    "Profile",
    "RankState",
    "Records",
    "Role",
    "Run",
    "RunWriter",
    "Status",
    "Subject",
    "SyncSite",
    "Timings",
    "Verdict",
    "file_name",
    "load",
    "plain",
]
