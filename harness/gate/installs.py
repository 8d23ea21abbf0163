"""Recognises an installed copy of the project, which both sides would import in place of their own."""

import json
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Self
from urllib.parse import urlparse
from urllib.request import url2pathname

from .path_map import PathMap


@dataclass(frozen=True)
class InstalledCopies:
    path_map: PathMap
    files: frozenset[str]
    """The files that pip has installed from the working tree, other than by an editable install."""

    @classmethod
    def of(cls, path_map: PathMap) -> Self:
        files: set[str] = set()
        for distribution in metadata.distributions():
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if "dir_info" not in origin or origin["dir_info"].get("editable"):
                continue
            source = Path(url2pathname(urlparse(origin["url"]).path)).resolve()
            if distribution.name != "metricbench" and source.is_relative_to(path_map.root):
                files |= {str(file.locate()) for file in distribution.files or ()}
        return cls(path_map, frozenset(files))

    def is_copy(self, module: str, file: str) -> bool:
        if file in self.files:
            return True
        # A wheel, or an editable install of another checkout, can be recognised only by its file names.
        if "." in module or module == "metricbench" or not file.endswith("/__init__.py"):
            return False
        package = Path(file).resolve().parent
        if self.path_map.holds(package) or package.is_relative_to(self.path_map.base):
            return False
        return any(_same_package(package, self.path_map.root / layout / module) for layout in ("", "src"))


def _same_package(package: Path, folder: Path) -> bool:
    """Return whether most file names match. A package's name alone, such as `datasets`, proves nothing."""
    if not (folder / "__init__.py").is_file() or folder.resolve() == package:
        return False
    first, second = ({file.relative_to(top) for file in top.rglob("*.py")} for top in (package, folder))
    return 2 * len(first & second) > len(first | second)
