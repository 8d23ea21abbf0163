"""Finds out what the plug-ins offer and what the machine has. A rank looks, and sends back plain data."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from hashlib import file_digest
from pathlib import Path
from typing import NoReturn

from .. import catalog
from ..backends import backend_for
from ..catalog import Definition
from ..config.schema import Config
from ..errors import Unsupported, UsageError, suggest
from ..inputs.own import OwnBatches
from ..launch import Failure, JobFailed, Launcher, Rank
from ..module_paths import in_standard_library, is_installed, module_files
from ..plugins import registry
from ..plugins.sources import Sources
from ..store import YOURS, Environment
from ..workloads.specs import SPECS
from .machine import describe_machine


@dataclass(frozen=True)
class ImplementationInfo:
    """An implementation, without its code."""

    metric: str
    name: str
    devices: tuple[str, ...]
    syncs: tuple[str, ...]
    shipped: bool
    tolerance: float | None = None
    by_default: bool = True
    replaces_shipped: bool = False
    backends: tuple[str, ...] | None = None
    variant_of: tuple[str, ...] = ()
    registered_in: str | None = None
    usage: str | None = None

    def takes_part_unnamed(self, backend: str) -> bool:
        """One of ours that is made for another back end is left out. A user's is reported as skipped."""
        return self.by_default and not (self.shipped and self.backends and backend not in self.backends)


@dataclass(frozen=True)
class Inventory:
    definitions: dict[str, Definition]
    """Every metric. The reference of a user's metric stays in the ranks, and cannot be called here."""
    implementations: list[ImplementationInfo]
    workloads: dict[str, str]
    """Users' workloads, and the kind of inputs that each yields. One with a shipped name ends in `YOURS`."""
    environment: Environment
    sources: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of the code under test, by absolute path."""
    batches: dict[str, OwnBatches | Unsupported | UsageError] = field(default_factory=dict)
    """The batches that each metric has by `@mb.batches`, or why it has none after all."""
    gpu_bytes: int = 0
    """The memory of the first GPU that several groups of ranks may share."""


def take_inventory(launcher: Launcher, sources: Sources, config: Config) -> Inventory:
    """Ask a rank of `launcher`, which loads `sources`. Raise `UsageError` for a bad plug-in or back end."""
    for plugin in sources.plugins:
        if not plugin.is_file():
            raise UsageError(
                f"{plugin}: {'is a folder, not a' if plugin.is_dir() else 'no such'} plug-in file."
            )
    asked = config.device, config.backend, config.seed
    try:
        found = launcher.replace(device="cpu").run(launcher.nodes, _inspect, *asked, distributed=False)
    except JobFailed as failed:
        _refuse(failed.failure, sources)
    first = found[0]
    for node, other in enumerate(found[1:], 1):
        _check_alike(first, other, node)
    definitions = catalog.DEFINITIONS | first.definitions
    for info in first.implementations:
        if info.metric not in definitions:
            raise UsageError(
                f'implementation "{info.name}" is registered for "{info.metric}", but no metric has that '
                f"name. {suggest(info.metric, definitions)} Define a new metric with @mb.batches or "
                "@mb.metric."
            )
    return replace(
        first,
        definitions=definitions,
        environment=first.environment.model_copy(update={"nodes": launcher.nodes}),
        sources=first.sources
        | hash_files(sources.plugins)
        | (sources.registered.hashes if sources.registered else {}),
    )


def hash_files(files: Iterable[Path]) -> dict[str, str]:
    hashes = {}
    for file in files:
        with file.open("rb") as stream:
            hashes[str(file)] = file_digest(stream, "sha256").hexdigest()
    return hashes


def changed_files(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Name the files that differ. They are matched by name, since two copies may be in different folders."""
    before, after = ({(Path(file).name, digest) for file, digest in side.items()} for side in (old, new))
    return sorted({name for name, _ in before ^ after})


def _inspect(rank: Rank, device: str, framework: str, seed: int) -> Inventory:
    added = registry.REGISTRY
    infos = [
        ImplementationInfo(**{one.name: getattr(entry, one.name) for one in fields(ImplementationInfo)})
        for entry in registry.implementations()
    ]
    custom = {name: one for name, one in registry.definitions().items() if one.in_plugin}
    batches = {metric: _batches(rank, metric, seed) for metric in added.batches}
    machine = describe_machine(device, framework)
    return Inventory(
        {name: replace(one, reference=one.reference and _only_in_ranks) for name, one in custom.items()},
        infos,
        {name + YOURS if name in SPECS else name: one.inputs for name, one in added.workloads.items()},
        machine,
        hash_files(code_under_test()),
        batches,
        backend_for(machine.device).shareable_bytes(),
    )


def _batches(rank: Rank, metric: str, seed: int) -> OwnBatches | Unsupported | UsageError:
    """Load a metric's batches. An error is returned, since it matters only if that metric is asked for."""
    from ..plugins.own_batches import load_batches  # Imports torch.

    rank.note(f'the batches of "{metric}"')
    try:
        return load_batches(metric, seed)
    except (Unsupported, UsageError) as error:
        return (Unsupported if isinstance(error, Unsupported) else UsageError)(str(error))


def _only_in_ranks(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("a plug-in's reference exists only in the ranks")


def code_under_test() -> list[Path]:
    """List the shipped implementations' files, and each loaded module that is not installed or ours."""
    shipped = Path(sys.modules[registry.SHIPPED].__path__[0])
    found = {file for file in shipped.rglob("*") if "__pycache__" not in file.parts}
    harness = f"{Path(__file__).parents[1]}/"
    for file in module_files().values():
        elsewhere = file.startswith(harness) or in_standard_library(file) or is_installed(file)
        # torch generates the latter as it loads, in a temporary folder.
        if not elsewhere and "_remote_module_" not in file:
            found.add(Path(file))
    return sorted(file.resolve() for file in found if file.is_file())


def _check_alike(first: Inventory, other: Inventory, node: int) -> None:
    if changed := changed_files(first.sources, other.sources):
        raise UsageError(
            f"node {node} has other code than node 0: {', '.join(changed)}. Copy the same files to every "
            "node."
        )
    ours, theirs = ({"device": one.device, **one.versions} for one in (first.environment, other.environment))
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise UsageError(f"{name} is {ours.get(name)} on node 0 but {theirs.get(name)} on node {node}.")


def _refuse(failure: Failure, sources: Sources) -> NoReturn:
    rank = failure.first
    node = f"node {rank.rank}: " if rank.rank else ""
    if rank.raised(UsageError):
        raise UsageError(node + str(rank.exception).partition(": ")[2]) from None
    suspects = [plugin for plugin in sources.plugins if plugin.name in rank.stack] or sources.plugins
    what = ", ".join(map(str, suspects)) or "the implementations"
    raise UsageError(f"{node}{what}: cannot be loaded: {failure.reason}") from None
