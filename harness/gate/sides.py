"""Sets up the two sides of a check: chooses the code that each loads, and plans the same cases for both."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..config import Request, read
from ..errors import UsageError
from ..inputs.own import OwnBatches
from ..launch import Launcher
from ..plugins.registry import SHIPPED
from ..plugins.sources import Sources
from ..store import Case, Commit, Contender, MetricSpec
from ..study import Setup
from ..study.inventory import Inventory
from ..study.plan import Plan, make_plan, shown_path
from ..study.selection import Selected, select
from ..study.setup import discover, make_setup
from ..workloads.specs import OWN_BATCHES, SPECS
from . import git
from .base import Base
from .redirect import SideSources
from .separation import Separation, Usage
from .trees import PathMap

SHIPPED_FILE = Path(str(getattr(find_spec(SHIPPED), "origin", None))).resolve()


class Sides(NamedTuple):
    setups: tuple[Setup, Setup]
    """The base's and the working tree's, for timing."""
    audited: tuple[Setup, Setup]
    """The same for untimed jobs, whose ranks log every file that they use."""
    separation: Separation | None
    """None if the working tree is no side, or is its own base in another environment."""
    notes: list[str]


class Version(NamedTuple):
    """One version of the code, and what its ranks have found in it."""

    launcher: Launcher
    inventory: Inventory
    sources: Sources
    commit: Commit | None = None
    former: Request | None = None
    """Its own copy of the config, if that is not the working tree's."""


def set_up(request: Request, base: Base, python: str | None) -> Sides:
    """Set up the working tree against a base."""
    notes = list(base.notes)
    python = python and _interpreter(python)
    former = _former_request(request, base.path_map)
    plugins, old = tuple(request.config.plugins), _base_sources(request, former, base, python, notes)
    # A plug-in that only the base has is a regression to report. One that neither has is a mistake.
    in_base = [one for one in plugins if Path(base.path_map.translate(str(one))) in old.plugins]
    now = _new_sources(tuple(one for one in plugins if one.exists() or one not in in_base), old)
    new = Version(*discover(request, now), now)
    request = request.with_config(device=new.inventory.environment.device)
    try:
        before = Version(*discover(request, old, python), old, base.commit, former)
    except UsageError as error:
        raise UsageError(f"the base {base.name} cannot be used: {error}") from None
    separation = None
    if isinstance(old, SideSources) and isinstance(now, SideSources):
        separation = Separation(base, old, now, one_environment=not python)
        separation.check()
    return plan_both(request, before, new, notes)._replace(separation=separation)


def commit_sources(request: Request, commit: Base, side: str, notes: list[str]) -> SideSources:
    """Choose the code that an exported commit loads, adding to `notes`. On either side it loads as a base."""
    notes += commit.notes
    sources = _base_sources(request, _former_request(request, commit.path_map), commit, None, notes)
    assert isinstance(sources, SideSources)
    return replace(sources, side=side)


def load_commit(request: Request, commit: Base, sources: SideSources) -> Version:
    return Version(
        *discover(request, sources), sources, commit.commit, _former_request(request, commit.path_map)
    )


def check_commit(commit: Base, sources: SideSources) -> Usage:
    """Refuse a commit that has not run its own code, as a base would be refused."""
    work = replace(sources, impls_dir=SHIPPED_FILE.parent)
    return Separation(commit, sources, work, one_environment=True).check_commit()


def plan_both(
    request: Request, base: Version, new: Version, notes: Sequence[str] = (), later: Inventory | None = None
) -> Sides:
    """Plan the same cases for two versions. The config may also name what only a `later` version has."""
    both = _union(base.inventory, new.inventory)
    both = _union(later, both) if later else both
    plan = make_plan(_with_removed(request, base.former, base.inventory, new.inventory, both), both, "run")
    # Nobody reads the base's reproducers, and the counts need no traces.
    request = request.with_config(profile=request.config.profile.model_copy(update={"traces": False}))
    no_shrinking = request.config.verify.model_copy(update={"shrink_seconds": 0.0})

    def exported(version: Version) -> Setup:
        its_request = request.with_config(verify=no_shrinking)
        setup = _setup(its_request, version.launcher, version.inventory, _with_absolute_data(plan))
        return replace(setup, manifest=setup.manifest.model_copy(update={"commit": version.commit}))

    audited = (
        exported(base),
        exported(new) if new.commit else _setup(request, new.launcher, new.inventory, plan),
    )
    timed = _for_timing(audited[0], base.sources), _for_timing(audited[1], new.sources)
    return Sides(timed, audited, None, [*notes, *dict.fromkeys(plan.notes)])


def _for_timing(setup: Setup, sources: Sources) -> Setup:
    if not isinstance(sources, SideSources):
        return setup
    return replace(setup, launcher=setup.launcher.replace(prepare=replace(sources, audited=False).load))


def _interpreter(given: str) -> str:
    found = shutil.which(Path(given).expanduser())
    if found is None:
        raise UsageError(
            f'--base-python: "{given}" is no program that can be run. '
            "Give the path of an environment's python."
        )
    # Do not resolve it: a virtual environment's python is a link, whose location selects the environment.
    return os.path.abspath(found)  # noqa: PTH100


def _base_sources(
    request: Request, former: Request | None, base: Base, python: str | None, notes: list[str]
) -> Sources:
    """Choose the code that the base loads, adding to `notes`. Refuse a base that could only pass."""
    path_map, plugins = base.path_map, request.config.plugins
    if path_map.base == path_map.root:
        if python:
            return Sources(tuple(plugins))
        raise UsageError(
            f"--base: {base.name} is the working tree itself, so the code would be compared with itself. "
            "Give a git ref or another folder. To compare the same code in two "
            "environments, add --base-python."
        )
    if base.commit and not plugins and git.repository(Path.cwd()) not in (path_map.root, None):
        raise UsageError(
            "no plug-in was given, and metricbench's own implementations are installed from "
            f"{path_map.root}, so the check would test that checkout and not this one. Name your code with "
            "--plugin or in the config. If this is a checkout of metricbench, install it "
            "with `pip install -e .`."
        )
    copies = []
    for plugin in _base_plugins(request, former, base.name, notes):
        if (copy := _base_copy(plugin, path_map, python)).exists():
            copies.append(copy)
        else:
            notes.append(f"The plug-in {shown_path(plugin)} does not exist in {base.name}.")
    # Name the shipped implementations even if both sides share them, so that both load them the same way.
    impls = None if python else SHIPPED_FILE.parent
    if path_map.holds(SHIPPED_FILE) and (copy := _base_copy(SHIPPED_FILE, path_map, python)).exists():
        impls = copy.parent
    elif not plugins and not copies and not python:
        raise UsageError(
            f"no plug-in was given and {base.name} has no implementations of its own, so both sides would "
            "run the same installed code. Name your code with --plugin or in the config. To test an upgrade "
            "of a library, run `check` with --base-python."
        )
    elif path_map.holds(SHIPPED_FILE):
        impls = SHIPPED_FILE.parent
        path_map = replace(path_map, shared=(*path_map.shared, impls))
        notes.append(f"{base.name} has no folder {shown_path(impls)}/, so it ran the working tree's.")
    return SideSources(tuple(copies), impls, side="base", path_map=path_map, scratch=base.scratch)


def _new_sources(plugins: tuple[Path, ...], base: Sources) -> Sources:
    impls = SHIPPED_FILE.parent
    if not isinstance(base, SideSources):
        return Sources(plugins, impls)
    path_map = base.path_map.reversed(impls)
    return replace(base, plugins=plugins, impls_dir=impls, side="work", path_map=path_map)


def _former_request(request: Request, path_map: PathMap) -> Request | None:
    """Read the base's copy of the config, with the same flags. Return None if it has no valid one."""
    if request.path is None or not path_map.holds(request.path):
        return None
    try:
        return read(path_map.counterpart(request.path), request.overrides)
    except UsageError:
        return None


def _base_plugins(request: Request, former: Request | None, name: str, notes: list[str]) -> list[Path]:
    """List the plug-ins of the base's copy of the config, so that a moved or dropped one is compared."""
    if former is None or request.path is None:
        return request.config.plugins
    changed = (key for key, value in former.written if value != getattr(request.written, key))
    if keys := [key for key in changed if key != "plugins"]:
        notes.append(
            f"The config in {name} differs from the working tree's in {', '.join(keys)}. "
            "Both sides ran with the working tree's."
        )
    listed = (request.path.resolve().parent / file.expanduser() for file in former.written.plugins)
    flagged = (Path(file).expanduser() for file in request.overrides.plugins)
    return list(dict.fromkeys(file.resolve() for file in (*listed, *flagged)))


def _with_absolute_data(plan: Plan) -> Plan:
    """Make the paths of saved predictions absolute, since the base runs in another working folder."""
    cases = [
        case.model_copy(update={"predictions": case.predictions and str(Path(case.predictions).resolve())})
        for case in plan.cases
    ]
    return replace(plan, cases=cases)


def _base_copy(file: Path, path_map: PathMap, python: str | None) -> Path:
    if not path_map.holds(file):
        if python:
            return file
        raise UsageError(
            f"{file}: is outside the working tree {path_map.root}, so both sides would run this same file. "
            "Move it into the working tree, or give --base a folder that holds its earlier version."
        )
    copy = path_map.counterpart(file)
    if path_map.holds(copy):
        raise UsageError(
            f"--base: {copy} leads to the working tree's {copy.resolve()}, so both sides would run the "
            "same file. Replace the link with a copy of the base's version."
        )
    return copy


def _union(base: Inventory, new: Inventory) -> Inventory:
    """Merge the inventories. What only one side has is planned too: it is new, or has stopped running."""
    infos = {(info.metric, info.name): info for info in new.implementations}
    for old in base.implementations:
        info = infos.setdefault((old.metric, old.name), old)
        infos[old.metric, old.name] = replace(
            info,
            syncs=tuple(dict.fromkeys(info.syncs + old.syncs)),
            # If a user's implementation is gone, the shipped one of its name must not pass in its place.
            replaces_shipped=info.replaces_shipped or old.replaces_shipped,
        )
    return replace(
        new,
        definitions=base.definitions | new.definitions,
        implementations=list(infos.values()),
        workloads=base.workloads | new.workloads,
        batches=base.batches | new.batches,
    )


def _setup(request: Request, launcher: Launcher, inventory: Inventory, plan: Plan) -> Setup:
    """Build one side's set-up, with the part of the plan that this side has the code for."""
    infos = {(info.metric, info.name): info for info in inventory.implementations}

    def available(metric: str, contender: Contender) -> Contender | None:
        info = infos.get((metric, contender.impl))
        if info is None or info.replaces_shipped != contender.replaces_shipped:
            return None
        contender = contender.model_copy(update={"tolerance": info.tolerance})
        if not contender.names_sync:
            # No strategy was asked for, so each side runs its own default, which may be what changed.
            return contender.model_copy(update={"sync": next(iter(info.syncs), None)})
        return contender if contender.sync in info.syncs else None

    def narrowed(case: Case) -> Case:
        known = case.workload in SPECS or case.workload in inventory.workloads
        known &= case.workload != OWN_BATCHES or isinstance(
            inventory.batches.get(case.metric.name), OwnBatches
        )
        if (definition := inventory.definitions.get(case.metric.name)) is not None:
            case = case.model_copy(update={"oracle": definition.oracle})
        contenders = (available(case.metric.name, contender) for contender in case.contenders if known)
        return case.model_copy(update={"contenders": tuple(filter(None, contenders))})

    cases = [case for case in map(narrowed, plan.cases) if case.contenders]
    subjects = [
        subject.model_copy(update={"contender": contender})
        for subject in plan.subjects
        if (contender := available(subject.metric.name, subject.contender))
    ]
    plan = replace(plan, cases=cases, subjects=subjects)
    return make_setup(request, launcher, inventory, plan, "run")


def _with_removed(
    request: Request, former: Request | None, base: Inventory, new: Inventory, both: Inventory
) -> Request:
    """Add each removed implementation that the base's config selects, or that a new one may have replaced."""
    before, now = ({(one.metric, one.name) for one in side.implementations} for side in (base, new))
    if not before - now or not (selected := select(request, both, only_plugins=False)):
        return request
    formerly: list[Selected] = []
    with suppress(UsageError):  # It names something that the base does not have.
        formerly = select(former, base, only_plugins=False) if former else []
    studies = list(request.config.study)
    for metric, name in sorted(before - now):
        if any((metric, name) in _pairs(one) for one in selected):
            continue
        listed = [one for one in formerly if (metric, name) in _pairs(one)]
        successors = [
            one for one in selected if any(m == metric or n == name for m, n in _pairs(one) - before)
        ]
        if not listed and not successors:
            continue
        alike = [one for one in selected if one.metric.name == metric]
        host = next(iter(successors + alike + selected))
        index, study = host.study_index, studies[host.study_index]
        metrics = study.metrics
        if host.metric.name != metric and metrics is not None:
            metrics = [
                *metrics,
                next((one.metric for one in alike + listed), MetricSpec(name=metric, label=metric)),
            ]
        impls = study.impls and [*study.impls, name]
        studies[index] = study.model_copy(update={"metrics": metrics, "impls": impls})
    return request.with_config(study=studies)


def _pairs(selected: Selected) -> set[tuple[str, str]]:
    return {(selected.metric.name, contender.impl) for contender in selected.contenders}
