"""Runs `run` or `verify` on one machine, or on each of the nodes that torchrun has started."""

import os
from pathlib import Path

from ..config import Request
from ..launch import Launcher
from ..launch.cluster import Cluster, under_torchrun
from ..plugins.sources import Sources
from ..study.plan import Kind
from ..study.preload import PRELOAD, start_fork_server
from ..study.run import run_study


def run_on_all_nodes(request: Request, kind: Kind, out: Path | None, resume: bool, verbose: bool) -> bool:
    """Run the study and return whether it passed. Nodes other than the first only lend it their ranks."""
    if not under_torchrun():
        return run_study(request, kind, out=out, resume=resume, verbose=verbose).ok
    if os.environ.get("RANK") == "0":  # Each other node starts a server with its own hash seed, below.
        start_fork_server()
    cluster = Cluster()
    if cluster.node:
        launcher = Launcher(prepare=Sources.of(request.config.plugins).load, preload=PRELOAD, cluster=cluster)
        launcher.server()
        cluster.follow(launcher.fork_agent)
        # Only the first node gives the verdict: a failure here would keep it in torchrun's exit barrier.
        return True
    cluster.lead()
    return run_study(request, kind, out=out, resume=resume, verbose=verbose, cluster=cluster).ok
