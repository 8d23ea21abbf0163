"""Prepares a run. Every check of the user's input is made here, before the first job starts."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis import allowances
from ..config import Request
from ..config.schema import Selection
from ..errors import UsageError
from ..inputs.own import OwnBatches
from ..launch import Launcher
from ..plugins.sources import Sources
from ..store import Commit, Manifest
from .inventory import Inventory, hash_files, take_inventory
from .own_batches import OwnData, find_own_data, try_in_one_process
from .plan import Kind, Plan, make_plan, shown_path
from .preflight import try_groups
from .preload import PRELOAD

if TYPE_CHECKING:
    from ..launch.cluster import Cluster

_NOT_IN_THE_COMMAND = (
    "The command that is recorded for this run lacks the metrics' parameters, since no flag takes them. "
    "To repeat the run from a shell, put them in a config."
)


@dataclass(frozen=True)
class Setup:
    request: Request
    launcher: Launcher
    inventory: Inventory
    plan: Plan
    manifest: Manifest
    own: OwnData
    allowed_causes: frozenset[str] = frozenset()
    """The causes of failure that are allowed, whatever `allow_failures` lists."""


def set_up(
    request: Request,
    kind: Kind = "run",
    sources: Sources | None = None,
    python: str | None = None,
    cluster: Cluster | None = None,
    preload: tuple[str, ...] = PRELOAD,
) -> Setup:
    launcher, inventory = discover(request, sources, python, cluster, preload)
    setup = make_setup(request, launcher, inventory, make_plan(request, inventory, kind), kind)
    try_groups(launcher, setup.plan)
    notes = try_in_one_process(launcher, inventory, setup.plan, setup.own)
    return replace(setup, manifest=setup.manifest.model_copy(update={"notes": setup.manifest.notes + notes}))


def make_setup(request: Request, launcher: Launcher, inventory: Inventory, plan: Plan, kind: Kind) -> Setup:
    own = find_own_data(request, launcher, inventory, plan)
    return Setup(request, launcher, inventory, plan, _manifest(request, inventory, plan, own, kind), own)


def discover(
    request: Request,
    sources: Sources | None = None,
    python: str | None = None,
    cluster: Cluster | None = None,
    preload: tuple[str, ...] = PRELOAD,
) -> tuple[Launcher, Inventory]:
    """Return a launcher whose ranks load the code under test on the chosen device, and what they find."""
    config = request.config
    try:
        allowances.check(config.allow_failures)
    except UsageError as error:
        raise UsageError(f"{request.given or request.name}: {error}") from None
    sources = sources or Sources.of(config.plugins)
    launcher = Launcher(
        prepare=sources.load, preload=preload, timeout=config.timeout, python=python, cluster=cluster
    )
    launcher = launcher.replace(hide_gpus=config.device == "cpu", confinement=sources.confinement())
    several_ranks = any(size != 1 for study in config.studies() for size in study.axes.world_size)
    if several_ranks and (sources.plugins or sources.registered) and not cluster:
        launcher.replace(distinct_hashes=True).start_servers()
    inventory = take_inventory(launcher, sources, config)
    users_code = any(not info.shipped for info in inventory.implementations)
    machine = inventory.environment
    launcher = launcher.replace(device=machine.device, framework=machine.backend, distinct_hashes=users_code)
    return launcher.replace(hide_gpus=machine.device == "cpu"), inventory


def _manifest(request: Request, inventory: Inventory, plan: Plan, own: OwnData, kind: Kind) -> Manifest:
    data = hash_files({Path(case.predictions).resolve() for case in plan.cases if case.predictions})
    data |= {
        f"the batches of {name}": one.digest()
        for name, one in inventory.batches.items()
        if isinstance(one, OwnBatches)
    }
    notes = list(dict.fromkeys(plan.notes))
    if any(isinstance(metric, dict) and len(metric) > 1 for metric in request.overrides.metrics):
        notes.append(_NOT_IN_THE_COMMAND)
    return Manifest(
        kind=kind,
        name=request.name,
        command=["metricbench", kind, *filter(None, [request.given]), *request.overrides.flags()],
        config=_as_stored(request),
        seed=request.config.seed,
        started=datetime.now(UTC),
        environment=inventory.environment,
        commit=current_commit(),
        sources={shown_path(file): digest for file, digest in (inventory.sources | data).items()},
        cases=plan.cases,
        unused=own.unused,
        notes=notes,
    )


def _as_stored(request: Request) -> dict[str, Any]:
    """Dump the config, without the top-level keys that each study has its own complete copy of."""
    stored = request.config.model_dump(mode="json", exclude=set(Selection.model_fields))
    stored["plugins"] = [shown_path(plugin) for plugin in stored["plugins"]]
    for study in stored["study"]:
        study["predictions"] = study["predictions"] and shown_path(study["predictions"])
    return stored


def current_commit() -> Commit | None:
    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", *words]
        return subprocess.run(command, capture_output=True, check=True, timeout=20).stdout.decode(
            errors="replace"
        )

    try:
        identifier, branch = git("rev-parse", "HEAD", "--abbrev-ref", "HEAD").split()
        return Commit(id=identifier, branch=branch, dirty=bool(git("status", "--porcelain", "-uno")))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
