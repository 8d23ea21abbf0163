"""What the fork server imports, so that no rank of a study has to."""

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
