"""Redirects imports, so that the ranks of each side cannot load the other side's code.

A plug-in reaches its project through the working folder, through `sys.path` or through an editable install.
Left alone, each would lead the base to the new code, and the gate would compare that code with itself.

The names here take the base's view. The working tree's ranks do the same with the path map reversed, since an
editable install may also lead to the base, and since a different way of loading alone shifts times by 5%.
"""

import os
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from ..plugins.sources import Sources
from .file_log import FileLog
from .path_map import PathMap

_LIBRARIES = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib"))


class NotInBase(ModuleNotFoundError):
    """The base imported a module of which it has no copy of its own."""


class _PrivateCacheLoader(SourceFileLoader):
    """Caches bytecode in the check's own folder, since a `__pycache__` can miss a quick edit."""

    def __init__(self, name: str, file: str, bytecode: Path) -> None:
        super().__init__(name, file)
        self._bytecode = str(bytecode)

    def get_code(self, fullname: str) -> CodeType | None:
        usual = sys.pycache_prefix, sys.dont_write_bytecode
        sys.pycache_prefix, sys.dont_write_bytecode = self._bytecode, False
        try:
            return super().get_code(fullname)
        finally:
            sys.pycache_prefix, sys.dont_write_bytecode = usual


class _RedirectingFinder:
    """An import hook that replaces each module found in the working tree with the base's copy."""

    def __init__(self, path_map: PathMap, log: FileLog, bytecode: Path) -> None:
        self.path_map = path_map
        self.log = log
        self.bytecode = bytecode
        self.translate = cache(path_map.translate)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Translate at each import, since a plug-in may add to sys.path at any time.
        sys.path[:] = [self._folder(entry) for entry in sys.path]
        path = None if path is None else [self._folder(entry) for entry in path]
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.has_location and spec.origin and self.path_map.holds(spec.origin):
            spec = self._from_base(name, spec.origin)
        if spec is None:
            self.log.add("missing", "", name)
        elif spec.has_location and spec.origin:
            self.log.add("imported", str(Path(spec.origin).absolute()), name)
            if type(spec.loader) is SourceFileLoader and not spec.loader.path.startswith(_LIBRARIES):
                spec.loader = _PrivateCacheLoader(name, spec.loader.path, self.bytecode)
        return spec

    def _folder(self, entry: str) -> str:
        return self.translate(entry) if isinstance(entry, str) and Path(entry).is_absolute() else entry

    def _from_base(self, name: str, origin: str) -> ModuleSpec | None:
        copy = self.path_map.counterpart(origin)
        # Between the two sides a module may have become a package, or the other way round.
        is_package = copy.stem == "__init__"
        other = copy.parent.with_suffix(".py") if is_package else copy.with_suffix("") / "__init__.py"
        for file in (copy, other):
            if file.is_file() and not self.path_map.holds(file):
                return spec_from_file_location(name, file)
        self.log.add("missing", "", name)
        raise NotInBase(
            f"{name} is at {origin}, on the other side, and {self.path_map.base} has no copy of its own. "
            "If it is generated or git ignores it, build the base in a folder and give that as --base",
            name=name,
        )


@dataclass(frozen=True, kw_only=True)
class SideSources(Sources):
    """The code that one side's ranks load, with its imports redirected and logged."""

    side: str
    path_map: PathMap
    scratch: Path
    audited: bool = True
    """Whether to log files that are used without an import. Ranks that are timed do not."""

    @property
    def log(self) -> FileLog:
        return FileLog(self.scratch / f"{self.side}.log")

    def load(self) -> None:
        """Redirect the working folder and all later imports to the base, then load the code."""
        if self.path_map.holds(Path.cwd()):
            folder = self.path_map.counterpart(Path.cwd())
            os.chdir(next(path for path in (folder, *folder.parents) if path.is_dir()))
        # torch keeps a compiled extension under its name alone, so each side could load the other's.
        extensions = os.environ.get("TORCH_EXTENSIONS_DIR") or Path("~/.cache/torch_extensions").expanduser()
        os.environ["TORCH_EXTENSIONS_DIR"] = str(Path(extensions, f"metricbench-{self.side}"))
        sys.path_importer_cache.clear()
        log = self.log
        log.add_preloaded()
        if self.audited:
            log.audit(self.path_map.reversed().holds)
        sys.meta_path.insert(0, _RedirectingFinder(self.path_map, log, self.scratch / "bytecode"))
        super().load()
