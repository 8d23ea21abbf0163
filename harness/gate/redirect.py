"""Keeping a rank of the base side away from the working tree's code.

A plug-in reaches its project through the working folder, through `sys.path` or through an editable install.
Left alone, each would lead the base to the new code, and the gate would compare that code with itself.
"""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from ..launch import Rank
from ..sources import Sources
from .mirror import Mirror


class NotInBase(ModuleNotFoundError):
    """The base asked for a module of which only the working tree has a copy."""


class _Finder:
    """Asks the other finders, and turns whatever they find in the working tree into the base's copy."""

    def __init__(self, mirror: Mirror, installed: frozenset[str]) -> None:
        self.mirror = mirror
        self.installed = installed
        self.translate = cache(mirror.translate)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # At each import, since a plug-in may add to sys.path at any time.
        sys.path[:] = [self._folder(entry) for entry in sys.path]
        path = None if path is None else [self._folder(entry) for entry in path]
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or not spec.has_location or spec.origin is None:
            return spec
        if spec.origin in self.installed:
            raise NotInBase(
                f"{name} is a copy of the working tree installed at {spec.origin}, the same for both sides. "
                "Use `pip install -e`, or give the base an environment of its own with --base-python",
                name=name,
            )
        return self._from_base(name, spec.origin) if self.mirror.holds(spec.origin) else spec

    def _folder(self, entry: str) -> str:
        return self.translate(entry) if isinstance(entry, str) and Path(entry).is_absolute() else entry

    def _from_base(self, name: str, origin: str) -> ModuleSpec | None:
        copy = self.mirror.counterpart(origin)
        # Between the two sides a module may have become a package, or the other way round.
        other = (
            copy.parent.with_suffix(".py")
            if copy.stem == "__init__"
            else copy.with_suffix("") / "__init__.py"
        )
        for file in (copy, other):
            if file.is_file() and not self.mirror.holds(file):
                return spec_from_file_location(name, file)
        raise NotInBase(
            f"{name} is at {origin} in the working tree, and the base has no copy of its own. "
            "If it is generated or git ignores it, build the base in a folder and give that as --base",
            name=name,
        )


@dataclass(frozen=True, kw_only=True)
class BaseSources(Sources):
    mirror: Mirror
    installed: frozenset[str]

    def load(self) -> None:
        """From here on, the base's files are found wherever the working tree's would have been."""
        if self.mirror.holds(Path.cwd()):
            folder = self.mirror.counterpart(Path.cwd())
            os.chdir(next(path for path in (folder, *folder.parents) if path.is_dir()))
        sys.path_importer_cache.clear()
        sys.meta_path.insert(0, _Finder(self.mirror, self.installed))
        super().load()


def load_watched(rank: Rank, sources: BaseSources) -> list[str]:
    """The files of the working tree that the base runs although its imports are redirected.

    An audit hook cannot be removed and slows the interpreter, so this is only for a rank that is not timed.
    """
    # The fork server has imported the libraries already, and one of them may be the project itself.
    seen = [file for file in _imported() if sources.mirror.holds(file) or file in sources.installed]

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and isinstance(arguments[0], CodeType):
            file = arguments[0].co_filename
        elif event == "ctypes.dlopen" and arguments[0]:
            file = os.fsdecode(arguments[0])
        else:
            return
        if Path(file).is_absolute() and sources.mirror.holds(file):
            seen.append(file)

    sys.addaudithook(hook)
    sources.load()
    return seen


def installed_copies(root: Path) -> frozenset[str]:
    """The modules that a plain `pip install` has copied out of the working tree."""
    files: set[str] = set()
    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if (
            "dir_info" not in origin
            or origin["dir_info"].get("editable")
            or distribution.name == "metricbench"
        ):
            continue
        if Path(url2pathname(urlparse(origin["url"]).path)).resolve().is_relative_to(root):
            files |= {str(file.locate()) for file in distribution.files or ()}
    return frozenset(files)


def _imported() -> list[str]:
    # By __dict__, because lazy modules answer getattr by importing.
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str) and file.startswith("/")]
