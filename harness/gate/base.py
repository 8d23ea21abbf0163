"""Turns `--base`, a git ref or a folder, into a folder with the base's copy of the working tree."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..module_paths import is_installed
from ..store import Commit
from . import git
from .trees import PathMap


@dataclass(frozen=True)
class Base:
    name: str
    path_map: PathMap
    scratch: Path
    """A temporary folder, which is removed when the check ends."""
    commit: Commit | None = None
    notes: tuple[str, ...] = ()


@contextmanager
def open_base(given: str, under_test: Sequence[Path]) -> Iterator[Base]:
    """Find or export the base. `under_test`, the plug-ins or else `impls/`, locate the working tree."""
    with tempfile.TemporaryDirectory(prefix="metricbench-base-") as scratch:
        yield _find(given, under_test, Path(scratch).resolve())


@contextmanager
def open_commit(root: Path, commit: str) -> Iterator[Base]:
    """Export a commit of the checkout `root`, for either side of a comparison of two commits."""
    with tempfile.TemporaryDirectory(prefix="metricbench-commit-") as scratch:
        yield _export(root, commit, commit[:12], Path(scratch).resolve())


def _find(given: str, under_test: Sequence[Path], scratch: Path) -> Base:
    root = checkout(given, under_test[0])
    commit = git.resolve(root, given) if root else None
    folder = Path(given).expanduser()
    if given and folder.is_dir():
        if commit:
            raise UsageError(
                f'--base: "{given}" is both a folder and a git ref. '
                f'Write "./{given}" for the folder, or "{given}^0" for the ref.'
            )
        return Base(given, _path_map(folder.resolve(), under_test, root or Path.cwd().resolve()), scratch)
    if root is None:
        raise UsageError(
            f'--base: "{given}" is not a folder, and {under_test[0]} is in no repository that git can read. '
            "Give a folder that holds the version to compare with, or run the check in a git checkout."
        )
    if commit is None:
        raise UsageError(
            f'--base: "{given}" is neither a folder nor a commit of {root}. Check the name, or fetch the '
            "commit. CI systems make a shallow clone by default, which has no other branch "
            "and no earlier commit."
        )
    for file in under_test:
        if file.is_relative_to(root) and git.ignores(file) and not is_installed(file):
            raise UsageError(
                f"{file}: git ignores it, so no commit has an earlier version to compare it with. "
                "Commit it, or give --base a folder that holds the earlier version."
            )
    return _export(root, commit, f"{given} ({commit[:12]})", scratch)


def _export(root: Path, commit: str, name: str, scratch: Path) -> Base:
    # The copy keeps the top folder's name, since some projects are imported by it.
    copy = scratch / "tree" / (root.name or "base")
    missing = git.export(root, commit, copy)
    notes = tuple(
        f"{name} ran without the submodule {one}, since this checkout lacks the commit that it pins."
        for one in missing
    )
    return Base(name, PathMap(root, copy), scratch, Commit(id=commit), notes)


def checkout(given: str, file: Path) -> Path | None:
    """Choose the checkout that holds `file`: the current one, if the file is in one of its submodules."""
    nearest, current = git.repository(file.parent), git.repository(Path.cwd())
    if nearest and current in git.superprojects(nearest):
        only_in_submodule = git.resolve(nearest, given) and not git.resolve(current or nearest, given)
        return nearest if only_in_submodule else current
    return nearest or current


def _path_map(folder: Path, under_test: Sequence[Path], project: Path) -> PathMap:
    """Map `folder` to the outermost folder of the working tree that has the same layout."""
    for path in under_test:
        for root in reversed(path.resolve().parents):
            if PathMap(root, folder).counterpart(path).exists():
                return PathMap(root, folder)
    if not {entry.name for entry in folder.iterdir()} & {entry.name for entry in project.iterdir()}:
        raise UsageError(
            f"--base: {folder} has no copy of {under_test[0]}, and shares no file name with {project}. "
            "Give the top folder of the version that you want to compare with."
        )
    return PathMap(project, folder)
