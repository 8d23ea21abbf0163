"""Redirects imports, so that a side's ranks cannot load the other side's code, and logs what they load.

A plug-in reaches its project through the working folder, through `sys.path` or through an editable install.
Left alone, each would lead the base to the new code, and the gate would compare that code with itself.

The names here take the base's view. The working tree's ranks do the same with the path map reversed, since an
editable install may also lead to the base, and since a different way of loading alone shifts times by 5%.
"""

import json
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, Literal, NamedTuple

from ..module_paths import in_standard_library, is_installed, module_files
from ..plugins.sources import Sources
from .trees import HARNESS, PathMap

How = Literal["preloaded", "imported", "run", "read", "missing"]
"""`preloaded` is imported by the fork server, `run` is loaded by path, and `missing` is a failed import."""

_WRITING = os.O_WRONLY | os.O_CREAT
_NOT_DATA = re.compile(r"\.pyc$|\.(egg|dist)-info/|^/(proc|sys|dev)/|\0")
_LIBRARIES = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib"))


class Use(NamedTuple):
    how: How
    file: Path
    module: str


class FileLog:
    """The files that one side's ranks use. Ranks append to it as they go, so one that dies loses nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: set[tuple[How, str, str]] = set()

    def add(self, how: How, file: str, module: str = "") -> None:
        if (entry := (how, file, module)) in self._written:
            return
        self._written.add(entry)
        if not in_standard_library(file) and not file.startswith(f"{HARNESS}/"):
            with self._path.open("a") as stream:
                stream.write(json.dumps(entry) + "\n")

    def add_preloaded(self) -> None:
        """Log the modules that are loaded already. The first module of a library stands for all of it."""
        if self._path.exists():  # An earlier rank has done so.
            return
        libraries = set()
        for module, file in sorted(module_files().items()):
            if (library := module.partition(".")[0]) not in libraries or not is_installed(file):
                self.add("preloaded", file, module)
            libraries.add(library)

    def audit(self, is_project: Callable[[str], bool]) -> None:
        """From now on, also log code that is loaded by its path, and files that the project's code reads.

        An audit hook cannot be removed and slows the interpreter, so a timed rank must not have one.
        """
        is_project = cache(is_project)

        def called_by_project() -> bool:
            frame: FrameType | None = sys._getframe(2)
            while frame and not (
                frame.f_code.co_filename.startswith("/") and is_project(frame.f_code.co_filename)
            ):
                frame = frame.f_back
            return frame is not None

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "exec" and isinstance(arguments[0], CodeType):
                self.add("run", _absolute(arguments[0].co_filename))
            elif event == "import" and arguments[1]:  # Only a compiled extension comes with its file.
                self.add("imported", _absolute(arguments[1]), arguments[0])
            elif event == "ctypes.dlopen" and arguments[0]:
                self.add("run", _absolute(arguments[0]))
            elif event == "open" and not isinstance(arguments[0], int) and not arguments[2] & _WRITING:
                file = _absolute(arguments[0])
                if not _NOT_DATA.search(file) and called_by_project():
                    self.add("read", file)

        sys.addaudithook(hook)

    def read(self) -> tuple[dict[Path, Use], set[str]]:
        """Return one use of each file, an import if there is one, and the modules that were missing."""
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        entries = [json.loads(line) for line in dict.fromkeys(lines)]
        resolve = cache(lambda file: Path(file).resolve())
        uses: dict[Path, Use] = {}
        for wanted in ("preloaded", "imported", "run", "read"):
            for how, file, module in entries:
                if how == wanted and not resolve(file).is_relative_to(HARNESS):
                    uses.setdefault(resolve(file), Use(how, resolve(file), module))
        missing = {module for how, _, module in entries if how == "missing"}
        # A module within an archive is no file, and neither is "<string>" or a failed `open`.
        return {file: use for file, use in uses.items() if use.module or os.path.isfile(file)}, missing  # noqa: PTH113


def _absolute(file: str | bytes) -> str:
    return os.path.abspath(os.fsdecode(file))  # noqa: PTH100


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
            f"the module {name} is missing from {self.path_map.base}, and {origin} may not stand in for it, "
            "since that file belongs to another version of the code. Commit the file. If it is generated, "
            "build the base in a folder and run `check --base FOLDER`",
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

    def writable(self) -> tuple[Path, ...]:
        """Let ranks that are confined to their own files write the log, which the supervisor reads."""
        return (self.scratch,)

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
