"""Describes how the two sides of a check differed: in the files that they used, and in versions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..store import Manifest
from ..study.inventory import changed_files
from .separation import Usage

_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Changes:
    versions: list[str]
    files: list[str]
    usage: Usage

    @classmethod
    def between(cls, base: Manifest, new: Manifest, usage: Usage) -> Self:
        old, now = base.environment.versions, new.environment.versions
        versions = [
            f"{name} is {old.get(name, 'absent')} on the base and {now.get(name, 'absent')} here."
            for name in old | now
            if old.get(name) != now.get(name)
        ]
        return cls(versions, sorted({*changed_files(base.sources, new.sources), *usage.changed}), usage)

    @property
    def caveat(self) -> str:
        """Qualify the headline of a pass in which both sides ran the same code."""
        if self.files:
            return ""
        if self.usage.unused or self.usage.shared:
            return ", but no changed code was run"
        return ", whose code is identical"

    def notes(self) -> list[str]:
        notes = list(self.versions)
        if self.files:
            notes.append(f"Files that differ: {_listed(self.files)}.")
        elif self.usage.unused:
            notes.append(f"Changed, but used by neither side: {_listed(self.usage.unused)}.")
        else:
            notes.append("The code under test is identical in content on both sides.")
        if shared := _listed(self.usage.shared):
            notes.append(f"Not compared, since both sides import them from outside the project: {shared}.")
        return notes


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
