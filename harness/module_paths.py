"""Finds the files of a process's modules, and tells the standard library and installed ones apart."""

import sys
import sysconfig
from pathlib import Path, PurePath

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_INSTALLED = ("site-packages", "dist-packages")


def file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).resolve() if file else None


def import_root(module: str) -> Path | None:
    """Return the folder from which a loaded module can be imported by its name, if there is one."""
    if (file := file_of(module)) is None:
        return None
    path, names = file.parent if file.stem == "__init__" else file.with_suffix(""), module.split(".")
    return path.parents[len(names) - 1] if list(path.parts[-len(names) :]) == names else None


def module_files() -> dict[str, str]:
    """Return the absolute path of each loaded module that has one."""
    # By __dict__, because lazy modules answer getattr by importing.
    files = {name: getattr(one, "__dict__", {}).get("__file__") for name, one in list(sys.modules.items())}
    return {name: file for name, file in files.items() if isinstance(file, str) and file.startswith("/")}


def is_installed(file: str | Path) -> bool:
    return any(f"/{folder}/" in str(file) for folder in _INSTALLED)


def in_standard_library(file: str) -> bool:
    # Outside a virtual environment, installed packages lie within the standard library's folder.
    return file.startswith(_STANDARD_LIBRARY) and not is_installed(file)


def installed_name(file: str) -> str | None:
    """Return an installed file's path below site-packages, or None for any other file."""
    parts = PurePath(file).parts
    starts = [index + 1 for index, part in enumerate(parts) if part in _INSTALLED]
    return "/".join(parts[starts[-1] :]) if starts else None
