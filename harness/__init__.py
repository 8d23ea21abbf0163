"""Verify, time and profile implementations of PyTorch evaluation metrics.

The names in `__all__` are the whole public interface. They load on first use, so that importing the
package costs nothing and reading stored results needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _released as _released

if TYPE_CHECKING:
    from .api import assert_metric as assert_metric
    from .api import run as run
    from .api import verify as verify
    from .api import verify_metric as verify_metric
    from .audit.recording.hooks import audited as audited
    from .errors import LibraryFaultWarning as LibraryFaultWarning
    from .errors import Unsupported as Unsupported
    from .errors import UsageError as UsageError
    from .impls.state import State as State
    from .impls.state.metric import StatefulMetric as StatefulMetric
    from .plugins.building import create as create
    from .plugins.building import fuse as fuse
    from .plugins.building import module as module
    from .plugins.contract import Context as Context
    from .plugins.registry import batches as batches
    from .plugins.registry import implementation as implementation
    from .plugins.registry import metric as metric
    from .plugins.registry import workload as workload
    from .plugins.shipped import restore as restore
    from .store import Run as Run
    from .store import load as load

_HOMES = {
    "Context": ".plugins.contract",
    "LibraryFaultWarning": ".errors",
    "Run": ".store",
    "State": ".impls.state",
    "StatefulMetric": ".impls.state.metric",
    "Unsupported": ".errors",
    "UsageError": ".errors",
    "assert_metric": ".api",
    "audited": ".audit.recording.hooks",
    "batches": ".plugins.registry",
    "create": ".plugins.building",
    "fuse": ".plugins.building",
    "implementation": ".plugins.registry",
    "load": ".store",
    "metric": ".plugins.registry",
    "module": ".plugins.building",
    "restore": ".plugins.shipped",
    "run": ".api",
    "verify": ".api",
    "verify_metric": ".api",
    "workload": ".plugins.registry",
}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'metricbench' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
