"""The files of the working tree and of the base: which belong to a side, and which have changed."""

import filecmp
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..module_paths import is_installed
from . import git

HARNESS = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class PathMap:
    """Decides which files belong to the working tree, and finds the base's copy of each."""

    root: Path
    """The top folder of the working tree, with links resolved."""
    base: Path
    """The base's copy of that folder, with links resolved."""
    shared: tuple[Path, ...] = (HARNESS,)
    """The folders that both sides use on purpose. The harness does the measuring, and is not under test."""

    def holds(self, path: str | Path) -> bool:
        """Return whether `path` is code under test in the working tree, which the base must not run.

        A virtual environment, or the base itself, may lie within the working tree without being part of it.
        """
        real = Path(path).resolve()
        if not real.is_relative_to(self.root) or any(map(real.is_relative_to, self.shared)):
            return False
        nested = (self.base, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())
        if any(real.is_relative_to(folder) and self.root in folder.parents for folder in nested):
            return False
        return not is_installed(f"/{real.relative_to(self.root)}/")

    def counterpart(self, path: str | Path) -> Path:
        """Return the path of the base's copy of a file in the working tree, whether or not it exists."""
        return self.base / Path(path).resolve().relative_to(self.root)

    def reversed(self, *shared: Path) -> "PathMap":
        return PathMap(self.base, self.root, (*self.shared, *shared))

    def translate(self, path: str) -> str:
        return str(self.counterpart(path)) if self.holds(path) else path


class Trees:
    """Lists both sides' files. Each is named by its path from the top folder, which is the same on both."""

    def __init__(self, path_map: PathMap) -> None:
        self.root, self.base = path_map.root, path_map.base
        self.files = sorted({*_list(path_map), *_list(path_map.reversed())})
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        for file in self.files:
            self.by_name[file.name].append(file)

    def has_changed(self, file: Path) -> bool:
        old, new = self.base / file, self.root / file
        return (old.is_file() or new.is_file()) and not same_content(old, new)

    def has_changed_within(self, path: Path) -> bool:
        return any(self.has_changed(file) for file in self.files if file.is_relative_to(path))


def same_content(first: Path, second: Path) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _list(path_map: PathMap) -> list[Path]:
    files = git.list_files(path_map.root) or list(_walk(path_map))
    held = {folder for folder in {file.parent for file in files} if path_map.holds(folder)}
    return [file.relative_to(path_map.root) for file in files if file.parent in held]


def _walk(path_map: PathMap) -> Iterator[Path]:
    for folder, inner, names in os.walk(path_map.root):
        inner[:] = [name for name in inner if not name.startswith(".") and path_map.holds(Path(folder, name))]
        yield from (Path(folder, name) for name in names)
