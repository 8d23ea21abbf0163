"""Loads the code under test in a rank. The supervisor never does, since it must survive any plug-in."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from ..errors import UsageError
from ..launch.confinement import Confinement
from ..libraries import LIBRARIES
from ..module_paths import file_of
from .registered import Registered
from .registry import REGISTRY, SHIPPED, Registry


@dataclass(frozen=True)
class Sources:
    plugins: tuple[Path, ...] = ()
    impls_dir: Path | None = None
    """Another copy of the shipped implementations, to load in their place."""
    registered: Registered | None = None
    """What the supervisor's own process has added with the decorators, in a script or a notebook."""

    @classmethod
    def of(cls, plugins: Iterable[Path], registry: Registry = REGISTRY) -> Sources:
        """Combine the plug-in files with what this process has registered."""
        plugins = tuple(dict.fromkeys(plugins))
        return cls(plugins, registered=Registered.collect(registry, plugins))

    def confinement(self) -> Confinement | None:
        """Return how to confine the ranks that load these, which they must be if one is a recording."""
        return Confinement(self.writable()) if any(map(is_recording, self.plugins)) else None

    def writable(self) -> tuple[Path, ...]:
        """List the folders in which `load` makes a rank write for the supervisor to read."""
        return ()

    def load(self) -> None:
        """Fill a rank's registry."""
        self.load_shipped()
        for plugin in self.plugins:
            load_plugin(plugin)
        if self.registered:
            self.registered.restore()
        for library in LIBRARIES:
            if library.set_up:
                library.set_up()

    def load_shipped(self) -> None:
        if self.impls_dir is None:
            import_module(SHIPPED)
            return
        if SHIPPED in sys.modules:
            raise RuntimeError(f"{SHIPPED} is loaded already, so {self.impls_dir} cannot take its place")
        _execute(SHIPPED, self.impls_dir / "__init__.py")


def is_recording(plugin: Path) -> bool:
    """Tell whether `metricbench audit` wrote this plug-in. A file that cannot be read is reported later."""
    try:
        return b"register_recorded(" in plugin.read_bytes()
    except OSError:
        return False


def load_plugin(file: Path) -> None:
    """Run a plug-in once, under its own name where that is free, so that its neighbours can import it too."""
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    name = file.stem
    while module := sys.modules.get(name):
        if file_of(name) == file.resolve():
            return
        name = f"{module.__name__}_plugin"
    known = {key for key, entry in REGISTRY.implementations.items() if not entry.shipped}
    try:
        _execute(name, file)
    except (Exception, SystemExit) as error:
        raise UsageError(_explain(file, error)) from error
    for key, entry in REGISTRY.implementations.items():
        if not (entry.shipped or key in known):
            REGISTRY.implementations[key] = replace(entry, plugin=file)


def _explain(file: Path, error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    line = frames[-1].lineno if frames else getattr(error, "lineno", None)
    cause = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    return f"{file}: {f'line {line}: ' if line else ''}{cause}"


def _execute(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None:
        raise UsageError("a plug-in must be a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From the source, because cached bytecode misses an edit that keeps the file's size and second.
    exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
