"""Refuses a check in which a side did not run its own code, judging by the files that the ranks used."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import all_suffixes
from itertools import product
from pathlib import Path

from ..errors import UsageError
from ..module_paths import is_installed
from . import git
from .base import Base
from .copies import Copies
from .redirect import SideSources, Use
from .trees import PathMap, Trees

SOURCE_SUFFIXES = (".py", ".pyx", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".rs")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_DEFINITION = re.compile(rb"\b(def|class|lambda)\b")


@dataclass(frozen=True)
class Usage:
    """What the ranks of a check that was not refused have used."""

    changed: tuple[str, ...] = ()
    """The names of the files that a side used, and that differ on the other."""
    unused: tuple[str, ...] = ()
    """The project's changed source files, if none of the files that were used has changed."""
    shared: tuple[str, ...] = ()
    """The packages, not installed and not the project's, that both sides imported from one place."""


@dataclass(frozen=True)
class _SideUses:
    name: str
    tree: PathMap
    """Its root is this side's top folder."""
    uses: dict[Path, Use]
    missing: set[str]


class Separation:
    def __init__(self, base: Base, old: SideSources, new: SideSources, *, one_environment: bool) -> None:
        self._base, self._old, self._new = base, old, new
        self._one_environment = one_environment
        self._trees = Trees(old.path_map)
        self._copies = Copies(self._trees)
        self._repository = cache(git.repository)
        self._share_history = cache(git.share_history)
        self._passed: set[tuple[str, Use, bool]] = set()

    def check(self) -> Usage:
        """Judge every file that the ranks have used so far, and raise `UsageError` for one that is wrong."""
        path_map = self._old.path_map
        base = _SideUses("the base", path_map.reversed(), *self._old.log.read())
        work = _SideUses("the working tree", path_map, *self._new.log.read())
        changed, shared = set(), set()
        for side, other in ((base, work), (work, base)):
            for file, use in side.uses.items():
                in_both = file in other.uses
                if _is_source(side.tree, file):
                    name = file.relative_to(side.tree.root)
                    if not in_both and self._trees.has_changed(name):
                        self._refuse(self._one_sided(use, side, other))
                        changed.add(name.name)
                elif (key := (side.name, use, in_both)) not in self._passed:
                    self._refuse(self._foreign(use, side, other))
                    self._passed.add(key)
                if in_both and use.how == "imported" and not self._is_library(file):
                    shared.add(use.module.partition(".")[0])
        sources = (file for file in self._trees.files if file.suffix in SOURCE_SUFFIXES and not changed)
        unused = tuple(str(file) for file in sources if self._trees.has_changed(file))
        return Usage(tuple(sorted(changed)), unused, tuple(sorted(shared)))

    def check_commit(self) -> Usage:
        """Like `check`, for a commit that is compared with another commit. The working tree has not run."""
        path_map = self._old.path_map
        commit = _SideUses("the commit", path_map.reversed(), *self._old.log.read())
        # Whatever one commit uses from elsewhere, the other would use too.
        foreign = {file: use for file, use in commit.uses.items() if not _is_source(commit.tree, file)}
        work = _SideUses("the working tree", path_map, foreign, set())
        faults = [self._foreign(use, commit, work) for use in foreign.values()]
        folders = {commit.tree.counterpart(file).parent for file in commit.uses.keys() - foreign.keys()}
        for folder, module in product({path_map.root, *folders}, commit.missing):
            for file in (folder / f"{module.rpartition('.')[2]}{suffix}" for suffix in all_suffixes()):
                if file.is_file():
                    faults.append(self._one_sided(Use("imported", file, module), work, commit))
        if fault := next(filter(None, faults), None):
            raise UsageError(fault)
        imported = (
            use for use in foreign.values() if use.how == "imported" and not self._is_library(use.file)
        )
        return Usage(shared=tuple(sorted({use.module.partition(".")[0] for use in imported})))

    def _refuse(self, fault: str | None) -> None:
        if fault:
            raise UsageError(f"the base {self._base.name} cannot be used: {fault}")

    def _one_sided(self, use: Use, side: _SideUses, other: _SideUses) -> str | None:
        """Find a built file that the other side lacks, and so may have quietly done without."""
        if side.tree.counterpart(use.file).exists():
            return None
        compiled = ".so" in use.file.suffixes
        if self._base.commit and side.tree.root == self._trees.root:
            # A generated module of constants, such as a version number, does no work.
            matters = use.file.suffix != ".py" or bool(_DEFINITION.search(use.file.read_bytes()))
            lacking = matters and bool(self._old.plugins or not self._new.plugins) and git.ignores(use.file)
        else:
            lacking = compiled and use.module in other.missing
        if not lacking:
            return None
        return (
            f"only {side.name} has {use.file}, a built or ignored file that its code uses, so {other.name} "
            "may silently run other code. Commit the file, or build both versions in folders of their own "
            "and run `check --base FOLDER`."
        )

    def _foreign(self, use: Use, side: _SideUses, other: _SideUses) -> str | None:
        """Find what is wrong with a file that is not the side's own."""
        file, shipped = use.file, self._is_shipped(use.file)
        if _is_source(other.tree, file) and not shipped:
            return self._of_the_other_side(use, side, other)
        if any(map(file.is_relative_to, side.tree.shared)):
            return None
        if self._one_environment or file in other.uses:
            original = self._copies.original(use, other.tree.root)
        else:
            original = self._copies.outdated_original(use, side.tree.root, other.tree.root)
        if original:
            folder = original.import_root and self._trees.root / original.import_root
            way_out = f", or put {folder} on PYTHONPATH" if folder and use.how != "preloaded" else ""
            return (
                f"{use.module or file.name} is a copy of the project installed at {file}, so {side.name} "
                f"does not run its own code. Install this checkout with `pip install -e`{way_out}. "
                "Or install each version in an environment of its own, and run `check` with --base-python."
            )
        if file in other.uses and use.how != "read" and not self._is_library(file):
            return self._beside_the_working_tree(file)
        return None

    def _of_the_other_side(self, use: Use, side: _SideUses, other: _SideUses) -> str | None:
        subject = "it" if other.tree.root == self._trees.root else side.name
        if use.how != "read":
            return (
                f"{subject} runs {use.file}, which belongs to {other.name}. If your code loads that file by "
                "its path, import it instead, or build the path from `__file__`. If the file is part of "
                "torch or of a metric library, install each version in an environment of its own and run "
                "`check` with --base-python."
            )
        name = use.file.relative_to(other.tree.root)
        if (side.tree.root / name).exists() and self._trees.has_changed(name):
            return (
                f"{subject} reads {use.file}, which belongs to {other.name}, although its own copy differs. "
                "Build the file's path from `__file__`, so that each version reads its own."
            )
        return None

    def _beside_the_working_tree(self, file: Path) -> str | None:
        """Find code that both sides run and that is the project's, although the base does not cover it."""
        root = self._trees.root
        if file in self._old.plugins:  # Only --base-python allows that, to judge it in two environments.
            return None
        for folder in self._surroundings:
            if _is_source(PathMap(folder, self._trees.base), file):
                return (
                    f"both sides run {file}, since the base replaces only the files below {root}. Run the "
                    f"check in {folder}, with a base for that whole folder. If the file is not under test, "
                    "move it out of that folder."
                )
        checkout = self._repository(file.parent)
        if checkout and checkout != self._repository(root) and self._share_history(checkout, root):
            return (
                f"both sides run {file}, from {checkout}, another checkout of this repository. "
                "Install this checkout with `pip install -e`, or give the other one to `check --base`."
            )
        return None

    @cached_property
    def _surroundings(self) -> list[Path]:
        """The checkouts around the working tree, and the project that the check was started in."""
        root, current = self._trees.root, Path.cwd().resolve()
        checkout = self._repository(root)
        folders = [checkout, *git.superprojects(checkout)] if checkout else []
        # A repository that only happens to lie further out, as one for a home folder does, ignores this one.
        if checkout and (outer := self._repository(checkout.parent)) and not git.ignores(checkout):
            folders.append(outer)
        if started_in := self._repository(current) or (current if current in root.parents else None):
            folders.append(started_in)
        return [folder for folder in dict.fromkeys(folders) if folder != root]

    def _is_shipped(self, file: Path) -> bool:
        return self._new.impls_dir is not None and file.is_relative_to(self._new.impls_dir)

    def _is_library(self, file: Path) -> bool:
        return is_installed(file) or self._is_shipped(file)


def used_files(sources: SideSources, loaded: Iterable[str] = ()) -> set[str]:
    """Name the files of its own that a base has used so far, from its top folder. `loaded` adds paths."""
    top, files = sources.path_map.base, [*sources.log.read()[0], *map(Path, loaded)]
    return {str(file.relative_to(top)) for file in files if file.is_relative_to(top)}


def _is_source(tree: PathMap, file: Path) -> bool:
    """Return whether `file` belongs to the tree, and not to a compiler's cache that is kept within it."""
    if not file.is_relative_to(tree.root) or not tree.holds(file):
        return False
    folders = (tempfile.gettempdir(), Path("~/.cache").expanduser(), *map(os.environ.get, _CACHE_VARIABLES))
    caches = (Path(folder).resolve() for folder in folders if folder)
    return not any(file.is_relative_to(one) and tree.root in one.parents for one in caches)
