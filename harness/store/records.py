"""Name the files of a run, and define the bundle of records that a task hands to the store."""

from dataclasses import dataclass, field

from .profile import Profile
from .timings import Timings
from .verdict import Verdict

MANIFEST = "run.json"
JOURNAL = "journal.jsonl"
VERDICTS, SAMPLES, PROFILES = "verdicts.jsonl", "samples.jsonl", "profiles.jsonl"


@dataclass
class Records:
    verdicts: list[Verdict] = field(default_factory=list)
    timings: list[Timings] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """Traces, logs and reproducers, by their paths within the run's folder."""

    def extend(self, other: "Records") -> None:
        self.verdicts += other.verdicts
        self.timings += other.timings
        self.profiles += other.profiles
        self.files |= other.files
