"""Versioned records on disk. No torch here, and pandas only once a frame is asked for."""

from .case import Case, Contender, MetricSpec, Role, Subject, file_name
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
    "Case",
    "Commit",
    "Contender",
    "Environment",
    "Manifest",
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
