"""Which files belong to the working tree, and where the base keeps its own copy of each."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ..launch.module_paths import is_installed

HARNESS = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class PathMap:
    root: Path
    """The top of the working tree. Both paths have their links resolved."""
    base: Path
    """The folder that corresponds to it."""
    shared: tuple[Path, ...] = (HARNESS,)
    """What both sides use on purpose. The harness is the instrument, and not under test."""

    def holds(self, path: str | Path) -> bool:
        """Whether `path` is code under test in the working tree, and so off limits to the base.

        An environment, or the base itself, may lie within the working tree without being part of it.
        """
        real = Path(path).resolve()
        if not real.is_relative_to(self.root) or any(map(real.is_relative_to, self.shared)):
            return False
        nested = (self.base, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())
        if any(real.is_relative_to(folder) and self.root in folder.parents for folder in nested):
            return False
        return not is_installed(f"/{real.relative_to(self.root)}/")

    def counterpart(self, path: str | Path) -> Path:
        """The base's copy of a path in the working tree, whether or not it exists."""
        return self.base / Path(path).resolve().relative_to(self.root)

    def reversed(self, *shared: Path) -> "PathMap":
        return PathMap(self.base, self.root, (*self.shared, *shared))

    def translate(self, path: str) -> str:
        return str(self.counterpart(path)) if self.holds(path) else path
