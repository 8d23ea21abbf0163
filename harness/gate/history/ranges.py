"""Turns `A..B` into the first-parent commits that it stands for, each with the files that it changed."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ...errors import UsageError
from .. import git


@dataclass(frozen=True)
class RangeCommit:
    id: str
    date: datetime
    title: str
    changed_files: frozenset[str]


@dataclass(frozen=True)
class Range:
    root: Path
    commits: list[RangeCommit]
    """The start and all that follow it, the oldest first."""
    asked: tuple[int, int]
    """The numbers of the two commits that were given. A resumed range may reach beyond them."""
    notes: list[str]


def split(given: str) -> tuple[str, str]:
    """Return the two refs of `A..B`. As in git, one that is left out is HEAD."""
    first, dots, last = given.partition("..")
    if not dots or last.startswith("."):
        raise UsageError(
            f'"{given}" is not a range of commits. Write A..B, as in v1.0..main or HEAD~50..HEAD.'
        )
    return first or "HEAD", last or "HEAD"


def read_range(root: Path, given: str, stored: list[str]) -> Range:
    """Read the range. `stored` has the commits of a history that it is to resume or extend, if any."""
    first, last = (_resolve(root, ref) for ref in split(given))
    ids = git.first_parents(root, first, last)
    if not ids:
        raise UsageError(f"{given}: holds no commit. Give the older commit first, and a newer one second.")
    start, notes = git.resolve(root, f"{ids[0]}^"), []
    if start is None:
        raise UsageError(
            f"{given}: these two commits have no common ancestor in this checkout. "
            "If it is a shallow clone, run `git fetch --unshallow`."
        )
    if start != first:
        notes.append(
            f"{split(given)[0]} is not among the first parents of {split(given)[1]}: it is on another "
            f"branch. So the range starts at {start[:7]}, the last of those parents that it contains."
        )
    ids = _extended(root, given, stored, [start, *ids]) if stored else [start, *ids]
    commits = [
        RangeCommit(commit, *git.date_and_title(root, commit), git.changed_files(root, parent, commit))
        for parent, commit in zip([ids[0], *ids], ids, strict=False)
    ]
    return Range(root, commits, (ids.index(start), ids.index(last)), notes)


def _resolve(root: Path, ref: str) -> str:
    if (commit := git.resolve(root, ref)) is None:
        raise UsageError(
            f'"{ref}" is no commit of {root}. Check the name, or fetch the commit. CI systems make a '
            "shallow clone by default, which has no other branch and no earlier commit."
        )
    return commit


def _extended(root: Path, given: str, stored: list[str], asked: list[str]) -> list[str]:
    later = [] if asked[-1] in stored else git.first_parents(root, stored[-1], asked[-1])
    joins = not later or git.resolve(root, f"{later[0]}^") == stored[-1]
    if not joins or not {*asked} <= {*stored, *later}:
        raise UsageError(
            f"{given}: neither lies within the stored range {stored[0][:7]}..{stored[-1][:7]} "
            "nor continues it. To start a new history, choose another --out and leave out --resume."
        )
    return stored + later
