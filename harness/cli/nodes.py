"""`run` and `verify` on one machine, or on each of the nodes that torchrun has started."""

import sys
from pathlib import Path

from ..config import Request
from ..launch import Launcher, NodeLost
from ..launch.cluster import Cluster, under_torchrun
from ..launch.server_client import fork_server
from ..plugins.sources import Sources
from ..study.plan import Kind
from ..study.run import run_study


def run_on_all_nodes(request: Request, kind: Kind, out: Path | None, resume: bool) -> bool:
    if not under_torchrun():
        return run_study(request, kind, out=out, resume=resume).ok
    fork_server()
    cluster = Cluster()
    if cluster.node:
        cluster.follow(Launcher(prepare=Sources.of(request.config).load, cluster=cluster).settings)
        # Only the first node gives the verdict: a failure here would keep it in torchrun's exit barrier.
        return True
    try:
        cluster.lead()
        return run_study(request, kind, out=out, resume=resume, cluster=cluster).ok
    except NodeLost as lost:
        print(f"error: {lost}.", file=sys.stderr)
        return False
