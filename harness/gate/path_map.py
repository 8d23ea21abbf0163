"""Decides which files belong to the working tree, and finds the base's copy of each."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ..launch.module_paths import is_installed

HARNESS = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class PathMap:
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
