"""Tells whether a file that a rank used from outside both sides is a copy of the project's code."""

import json
import re
import tomllib
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from . import git
from .redirect import Use
from .trees import Trees, same_content

_SETUP_NAME = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")
_CODE_LINE = re.compile(rb"^\s*[^#\s]", re.MULTILINE)


class Original(NamedTuple):
    path: Path
    """The file or folder of the project that the copy was made from."""
    import_root: Path | None = None
    """The folder from which the project's own file could be imported in its place."""


class Copies:
    """Finds the original of a copy by the module's name, the file's content, or its distribution."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._installed: dict[Path, dict[Path, Path]] = {}

    def original(self, use: Use, other_side: Path) -> Original | None:
        """Return the original of a file that a side used. `other_side` is the top folder of the other."""
        found = self._by_name(use) or self._by_distribution(use)
        if use.how == "preloaded":  # The harness needs these libraries, also if a project has their source.
            return found if found and self._trees.has_changed_within(found.path) else None
        return found or self._by_content(use, other_side)

    def outdated_original(self, use: Use, this_side: Path, other_side: Path) -> Original | None:
        """Like `original`, for a side with an environment of its own: a copy of its own version is right."""
        for file, import_root in self._namesakes(use):
            if self._trees.has_changed(file) and not same_content(use.file, this_side / file):
                return Original(file, import_root)
        return self._by_content(use, other_side)

    def _by_name(self, use: Use) -> Original | None:
        """Find a file of the same module name that has or had this content, or whose package has changed."""
        for file, import_root in self._namesakes(use):
            package = Path(*file.parts[: len(import_root.parts) + 1])
            versions = [top / file for top in (self._trees.root, self._trees.base)]
            if any(map(_has_code, versions)) and (
                any(same_content(use.file, version) for version in versions)
                or (use.how != "preloaded" and self._trees.has_changed_within(package))
                or (_has_code(use.file) and git.has_held(versions[0].parent, use.file))
            ):
                return Original(package, import_root)
        return None

    def _namesakes(self, use: Use) -> list[tuple[Path, Path]]:
        """List the project's files that could be imported as this module, each with its import root."""
        if not use.module:
            return []
        depth = _depth(use)
        ending = (*use.module.split(".")[: depth - 1], use.file.name)
        files = [file for file in self._trees.by_name.get(use.file.name, ()) if file.parts[-depth:] == ending]
        pairs = [(file, file.parents[depth - 1]) for file in files]
        # Within a package the file has a longer name, as an adapter `ours.sklearn` does.
        return [pair for pair in pairs if not (self._trees.root / pair[1] / "__init__.py").exists()]

    def _by_content(self, use: Use, other_side: Path) -> Original | None:
        """Find a changed file of which this is the other side's version, under whatever module name."""
        for file in self._trees.by_name.get(use.file.name, ()):
            if (
                same_content(use.file, other_side / file)
                and self._trees.has_changed(file)
                and _has_code(use.file)
            ):
                return Original(file)
        return None

    def _by_distribution(self, use: Use) -> Original | None:
        """Find the project that installed the file. Only this can trace a compiled file to its source."""
        if not use.module or len(use.file.parents) < _depth(use):
            return None
        site = use.file.parents[_depth(use) - 1]
        if site not in self._installed:
            self._installed[site] = {
                site / file: folder
                for distribution in metadata.distributions(path=[str(site)])
                if (folder := self._source_folder(distribution))
                for file in distribution.files or ()
            }
        source = self._installed[site].get(use.file)
        return Original(source) if source else None

    def _source_folder(self, distribution: metadata.Distribution) -> Path | None:
        name = canonicalize_name(distribution.metadata["Name"] or "")
        if name == "metricbench":
            return None
        with suppress(ValueError, KeyError):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if origin.get("dir_info", {}).get("editable"):
                return None  # It installs only the hooks that lead to the code.
            if "dir_info" in origin:
                return (
                    Path(url2pathname(urlparse(origin["url"]).path)).resolve().relative_to(self._trees.root)
                )
        return self._declared.get(name)

    @cached_property
    def _declared(self) -> dict[str, Path]:
        """The names of the distributions that the working tree builds, each with its folder."""
        declared: dict[str, Path] = {}
        for kind in ("setup.py", "setup.cfg", "pyproject.toml"):
            for file in self._trees.by_name.get(kind, ()):
                with suppress(OSError, ValueError):
                    names = _declared_names(self._trees.root / file)
                    declared |= {canonicalize_name(name): file.parent for name in names}
        return declared


def _declared_names(file: Path) -> list[str]:
    text = file.read_text("utf-8-sig", "replace")
    if file.suffix != ".toml":
        return _SETUP_NAME.findall(text)
    content = tomllib.loads(text)
    tables = (content.get("project", {}), content.get("tool", {}).get("poetry", {}))
    return [table["name"] for table in tables if "name" in table]


def _depth(use: Use) -> int:
    """Count the parts of a module's path below the folder that it is imported from."""
    return use.module.count(".") + 1 + use.file.name.startswith("__init__.")


def _has_code(file: Path) -> bool:
    """Return whether a file holds more than comments. An empty `__init__.py` equals any other."""
    with suppress(OSError), file.open("rb") as stream:
        return bool(_CODE_LINE.search(stream.read(1 << 16)))
    return False
