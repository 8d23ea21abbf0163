"""Opens what users stored with the released commits a8a7404 and 34d0bd2. Today's code knows nothing of it.

Importing `metricbench` installs the import hook below, which is the only way in. As a module loads, the hook
gives it back the names in `MOVED`, and puts the converters in `CONVERTED` in front of its functions. A module
that no longer exists is made from `MOVED` alone. All paths here are below `metricbench`.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from .names import CONVERTED, MOVED

_PREFIX = "metricbench."


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        below = name.removeprefix(_PREFIX)
        if below == name or not (below in MOVED or below in CONVERTED):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # A folder that holds only old bytecode has no origin.
            return ModuleSpec(name, _GoneModule(), is_package=True)  # type: ignore[arg-type]
        spec.loader = _PresentModule(name, spec.origin)
        return spec


class _GoneModule:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved, module.__name__)


class _PresentModule(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        below = module.__name__.removeprefix(_PREFIX)
        if below in MOVED:
            vars(module)["__getattr__"] = partial(_moved, module.__name__)
        if below == "impls.state":  # a8a7404 has a plain module here, and `impls.state.metric` must be found.
            vars(module).setdefault("__path__", [])
        # The `impls/` of a released commit, as a base of `check`, has no `restore` and reads its own pickles.
        if below.startswith("impls.") and not hasattr(sys.modules[f"{_PREFIX}impls"], "restore"):
            return
        for function, converter in CONVERTED.get(below, {}).items():
            kind, _, name = function.rpartition(".")
            owner = getattr(module, kind) if kind else module
            setattr(owner, name, _converting(converter, getattr(owner, name, None)))


def _moved(module: str, name: str) -> Any:
    present = MOVED.get(module.removeprefix(_PREFIX), {}).get(name)
    if present is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve_name(_PREFIX + present)


def _converting(converter: str, function: Any) -> Callable[..., Any]:
    @wraps(function)
    def converted(*arguments: Any) -> Any:
        return resolve_name(_PREFIX + converter)(function, *arguments)

    return converted


sys.meta_path.insert(0, _Finder())
