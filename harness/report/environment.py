"""Describe the machine, the software and the command of a run."""

import shlex
from collections.abc import Sequence

from ..store import Manifest, Run
from . import units
from .wording import listed


def machine(manifest: Manifest) -> str:
    """Describe the hardware and torch's version in one line."""
    environment = manifest.environment
    nodes = f"{environment.nodes} nodes, each " if environment.nodes > 1 else ""
    hardware = f"{environment.cpu}, {units.counted(environment.cores, 'core')}"
    if environment.gpus:
        hardware = f"{_gpus(environment.gpus)}, {hardware}"
    torch = f", torch {version}" if (version := environment.versions.get("torch")) else ""
    backend = "" if environment.backend == "torch" else f", back end {environment.backend}"
    return nodes + hardware + torch + backend


def started(manifest: Manifest) -> str:
    return f"{manifest.started:%Y-%m-%d %H:%M %Z}".strip()


def run_labels(runs: Sequence[Run]) -> list[str]:
    """Label each run with its commit, or else its folder, and its date. Equal labels get the time too."""

    def code(run: Run) -> str:
        if (commit := run.manifest.commit) is None:
            return run.path.resolve().name
        return commit.id[:7] + ("-dirty" if commit.dirty else "")

    for date in ("%Y-%m-%d", "%Y-%m-%d %H:%M %Z"):
        labels = [f"{code(run)}, {run.manifest.started:{date}}".strip() for run in runs]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} ({number})" for number, label in enumerate(labels, 1)]


def command(manifest: Manifest) -> str:
    return shlex.join(manifest.command)


def facts(manifest: Manifest) -> dict[str, str]:
    environment, commit = manifest.environment, manifest.commit
    found = {
        "Started": started(manifest),
        "Took": f"{(manifest.ended - manifest.started).total_seconds():.0f} s" if manifest.ended else "",
        "State": manifest.state,
        "Device": environment.device,
        "Back end": environment.backend,
        "GPUs": _gpus(environment.gpus),
        "CPU": f"{environment.cpu}, {units.counted(environment.cores, 'core')}",
        "Memory": units.size(environment.memory_bytes),
        "Nodes": str(environment.nodes),
        "System": f"{environment.system}, {environment.machine}",
        "Seed": str(manifest.seed),
    }
    if commit:
        branch = f" on {commit.branch}" if commit.branch else ""
        changes = ", with uncommitted changes" if commit.dirty else ""
        found["Commit"] = commit.id[:12] + branch + changes
    return {name: text for name, text in (found | environment.versions).items() if text}


def _gpus(names: list[str]) -> str:
    return listed(f"{names.count(name)} × {name}" for name in names)
