"""Sends what a script or a notebook has registered to the ranks.

It is pickled by value: a rank cannot import a notebook, and importing an unguarded script would run it again.
"""

from __future__ import annotations

import linecache
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import cloudpickle

from ..errors import UsageError
from ..launch.pickling import dumps
from ..module_paths import file_of, in_standard_library, is_installed
from .registry import REGISTRY, Registry


@dataclass(frozen=True)
class Registered:
    payload: bytes
    hashes: dict[str, str]
    """The SHA-256 of each file that registered something. For a notebook, that of the payload."""

    @classmethod
    def collect(cls, registry: Registry, plugins: Iterable[Path]) -> Registered | None:
        """Pickle the registry's entries, except those from `plugins`, which the ranks load themselves."""
        files = {plugin.resolve() for plugin in plugins}
        added = Registry(
            {
                key: one
                for key, one in registry.definitions.items()
                if file_of(getattr(one.reference, "__module__", "")) not in files
            },
            {key: one for key, one in registry.implementations.items() if file_of(one.module) not in files},
            {key: one for key, one in registry.workloads.items() if file_of(one.module) not in files},
            {key: one for key, one in registry.batches.items() if file_of(one.module) not in files},
        )
        names = {
            *(getattr(one.reference, "__module__", "") for one in added.definitions.values()),
            *(one.module for one in added.implementations.values()),
            *(one.module for one in added.workloads.values()),
            *(one.module for one in added.batches.values()),
        }
        if not names:
            return None
        payload = _by_value(added, names)
        hashes = {}
        for name in sorted(names):
            file = file_of(name)
            content = file.read_bytes() if file and file.is_file() else payload
            hashes[str(file or name)] = sha256(content).hexdigest()
        return cls(payload, hashes)

    def restore(self) -> None:
        added, cells = pickle.loads(self.payload)
        linecache.cache.update(cells)
        REGISTRY.definitions.update(added.definitions)
        REGISTRY.workloads.update(added.workloads)
        REGISTRY.batches.update(added.batches)
        for key, entry in added.implementations.items():
            # Unpickling may import the module that registered it, which then registers it once more.
            taken = REGISTRY.implementations.get(key)
            if taken is None:
                REGISTRY.implementations[key] = replace(entry, copied=True)
            elif taken.module != entry.module:
                raise UsageError(f'{key[0]} has two implementations named "{key[1]}". Rename one of them.')


def _by_value(added: Registry, names: set[str]) -> bytes:
    # A notebook keeps its source here, without a modification time.
    cells = {name: entry for name, entry in linecache.cache.items() if entry[1:2] == (None,)}
    copied = names - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in copied if name in sys.modules and not _installed(name)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return dumps((added, cells))
    except Exception as error:
        raise UsageError(
            "your registered code uses an object that cannot be pickled, "
            f"so it cannot be sent to the ranks: {error}. "
            "Create such objects inside the function or class that builds the metric, or use a plug-in file."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _installed(module: str) -> bool:
    file = file_of(module)
    return module in sys.builtin_module_names or (
        file is not None and (is_installed(file) or in_standard_library(str(file)))
    )
