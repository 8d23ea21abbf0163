"""Name the files of a run, and define the bundle of records that a task hands to the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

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

    def by_file(self) -> dict[str, Sequence[Verdict | Timings | Profile]]:
        # Verdicts are stored last, so a contender with half its samples has no verdict and is not ranked.
        return {SAMPLES: self.timings, PROFILES: self.profiles, VERDICTS: self.verdicts}

    def __iter__(self) -> Iterator[Verdict | Timings | Profile]:
        return chain.from_iterable(self.by_file().values())

    def extend(self, other: "Records") -> None:
        self.verdicts += other.verdicts
        self.timings += other.timings
        self.profiles += other.profiles
        self.files |= other.files
