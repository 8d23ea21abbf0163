"""What the fork server imports, so that no rank of a study has to."""

import sys

from ..launch import Launcher
from ..libraries import LIBRARIES

# Never the implementations: `check` runs two versions of them from one fork server.
PRELOAD = (
    "torch",
    "torch._dynamo",  # Optimisers, DistributedDataParallel and dispatch modes import it on first use.
    *(module for library in LIBRARIES for module in library.preload),
    "sklearn.datasets",
    "sklearn.metrics",
    "metricbench.study.smoke_tests",
    *(
        f"metricbench.{name}.*"
        for name in ("backends", "plugins", "workloads", "verification", "timing", "profiling")
    ),
)


def start_fork_server() -> None:
    """Start the fork server now, so that it imports torch while this process does the same."""
    Launcher(preload=PRELOAD).server()


def start_lean_fork_servers() -> tuple[str, ...]:
    """Start both fork servers for verifying a metric that this process holds, and return what they import.

    They leave out each library that this process has not imported. A rank that needs one imports it itself.
    """
    if Launcher(preload=PRELOAD).has_server:
        return PRELOAD
    imported = [one for library in LIBRARIES if library.name in sys.modules for one in library.preload]
    imported += [one for one in ("torch._dynamo", "sklearn.metrics") if one in sys.modules]
    ours = [f"metricbench.{name}.*" for name in ("backends", "plugins", "verification")]
    preload = ("torch", "ignite.distributed", *imported, "metricbench.study.inventory", *ours)
    Launcher(preload=preload, distinct_hashes=True).start_servers()
    return preload
