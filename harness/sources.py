"""The code under test, and how a rank loads it. The supervisor never does: it must survive any plug-in."""

from __future__ import annotations

import importlib.util
import linecache
import pickle
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import cloudpickle

from .errors import UsageError
from .launch.pickling import dumps
from .registry import REGISTRY, SHIPPED, Registry

if TYPE_CHECKING:
    from .config import Config


@dataclass(frozen=True)
class Sources:
    plugins: tuple[Path, ...] = ()
    impls_dir: Path | None = None
    """Another copy of the shipped implementations, to load in their place."""
    registered: bytes | None = None
    """What the supervisor's own process has added with the decorators, in a script or a notebook."""

    @classmethod
    def of(cls, config: Config) -> Sources:
        plugins = tuple(dict.fromkeys(config.plugins))
        return cls(plugins, registered=_pickle_registered(plugins))

    def load(self) -> None:
        """Fill a rank's registry."""
        self.load_shipped()
        for plugin in self.plugins:
            load_plugin(plugin)
        self.load_registered()
        _tell_ignite()

    def load_shipped(self) -> None:
        if self.impls_dir is None:
            import_module(SHIPPED)
            return
        if SHIPPED in sys.modules:
            raise RuntimeError(f"{SHIPPED} is loaded already, so {self.impls_dir} cannot take its place")
        _execute(SHIPPED, self.impls_dir / "__init__.py")

    def load_registered(self) -> None:
        if self.registered is None:
            return
        added, cells = pickle.loads(self.registered)
        linecache.cache.update(cells)
        REGISTRY.definitions.update(added.definitions)
        REGISTRY.implementations.update(added.implementations)
        REGISTRY.workloads.update(added.workloads)


def load_plugin(file: Path) -> None:
    """Run a plug-in once, under its own name where that is free, so that its neighbours can import it too."""
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    name = file.stem
    while module := sys.modules.get(name):
        if _file_of(name) == file.resolve():
            return
        name = f"{module.__name__}_plugin"
    _execute(name, file)


def _execute(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None:
        raise UsageError(f"{file}: a plug-in must be a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From the source, because cached bytecode misses an edit that keeps the file's size and second.
    exec(compile(file.read_bytes(), file, "exec"), module.__dict__)


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).resolve() if file else None


def _pickle_registered(plugins: tuple[Path, ...]) -> bytes | None:
    """By value: a rank cannot import a notebook, and importing an unguarded script would run it again."""
    files = {plugin.resolve() for plugin in plugins}

    def wanted(module: str) -> bool:
        return _file_of(module) not in files

    added = Registry(
        {name: one for name, one in REGISTRY.definitions.items() if wanted(one.reference.__module__)},
        {key: one for key, one in REGISTRY.implementations.items() if not one.shipped and wanted(one.module)},
        {name: one for name, one in REGISTRY.workloads.items() if wanted(one.module)},
    )
    homes = {
        *(one.reference.__module__ for one in added.definitions.values()),
        *(one.module for one in added.implementations.values()),
        *(one.module for one in added.workloads.values()),
    }
    if not homes:
        return None
    # A notebook keeps its source here, without a modification time.
    cells = {name: entry for name, entry in linecache.cache.items() if entry[1:2] == (None,)}
    homes -= cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in homes if name in sys.modules and _needs_copying(name)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return dumps((added, cells))
    except Exception as error:
        raise UsageError(
            f"what this process has registered cannot be sent to the ranks: {error}. "
            "Create such objects inside the implementation, or move it to a plug-in file."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _needs_copying(module: str) -> bool:
    """An installed package is imported by the ranks as it is."""
    file = _file_of(module)
    return module != "__main__" and not (file and {"site-packages", "dist-packages"} & set(file.parts))


def _tell_ignite() -> None:
    """Otherwise it sets itself up inside the first metric, with collectives that the metric is blamed for."""
    import ignite.distributed
    import torch.distributed

    if torch.distributed.is_initialized():
        ignite.distributed.sync()
