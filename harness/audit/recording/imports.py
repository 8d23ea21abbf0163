"""Applies the hooks to each library right after the script has imported it, and imports none itself."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from .hooks import HOOKS


class HookingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in HOOKS:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            HOOKS[name](module)

        loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def install() -> None:
    sys.meta_path.insert(0, HookingFinder())
