"""Lists the files of the working tree and of the base, and tells which of them have changed."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from . import export
from .path_map import PathMap


class Trees:
    """A file is named by its path from the top folder, which is the same on both sides."""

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
    files = export.list_files(path_map.root) or list(_walk(path_map))
    own = {folder for folder in {file.parent for file in files} if path_map.holds(folder)}
    return [file.relative_to(path_map.root) for file in files if file.parent in own]


def _walk(path_map: PathMap) -> Iterator[Path]:
    for folder, inner, names in os.walk(path_map.root):
        inner[:] = [name for name in inner if not name.startswith(".") and path_map.holds(Path(folder, name))]
        yield from (Path(folder, name) for name in names)
