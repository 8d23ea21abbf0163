"""Keeps the files of released versions working after the modules and classes that they name have moved.

A pickle names a class by its module, and a reproducer imports from modules. Importing `metricbench` makes
each old module in `MOVED` importable again, and such a module gives the present object for each old name.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED: dict[str, str] = {
    "adapters": "plugins.adapters",
    "building": "plugins.building",
    "contract": "plugins.contract",
    "registry": "plugins.registry",
    "sources": "plugins.sources",
}
"""From an old path below `metricbench` to the present one: of a module, or of one `module:name` in it."""


class _OldModules:
    """An import hook. It comes last, so a base of `check` that still has such a module gets its own."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        known = any(f"{__package__}.{old.partition(':')[0]}" == name for old in MOVED)
        return ModuleSpec(name, self, is_package=True) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(f"{__package__}.")
        vars(module)["__getattr__"] = lambda name: _present(old, name)


def _present(module: str, name: str) -> Any:
    path = MOVED.get(f"{module}:{name}") or MOVED.get(module)
    if path is None or name.startswith("__"):
        raise AttributeError(f"module '{__package__}.{module}' has no attribute {name!r}")
    home, _, renamed = path.partition(":")
    return getattr(import_module(f"{__package__}.{home}"), renamed or name)


sys.meta_path.append(_OldModules())
