"""Keeps the files of released versions working after the modules and classes that they name have moved.

A pickle names a class by its module, and a reproducer imports from modules. Importing `metricbench` makes
each old module in `MOVED` importable again, and such a module gives the present object for each old name.
"""

import sys
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Released plug-ins could not take these names. They may have taken any that has shipped since, and keep it.
RESERVED_METRICS = frozenset(
    """accuracy top_k_accuracy precision recall f1 confusion_matrix cohen_kappa precision_times_recall
    collection roc_auc average_precision mse rmse mae r2 pearson max_absolute_error manhattan_distance
    mean_normalized_bias fractional_bias wave_hedges_distance gmrae mean inception_score worst_examples
    best_examples""".split()  # noqa: SIM905
)
RESERVED_IMPLEMENTATIONS = frozenset(
    """python-float cpu-tensor gpu-tensor custom-cuda custom-cpu torchmetrics torchmetrics-novalidate ignite
    ignite-device ignite-matrix ignite-mixed torcheval""".split()  # noqa: SIM905
)
RESERVED_WORKLOADS = frozenset(
    ("metric-only", "digits", "eval-loop", "train-loop", "ignite-engine", "predictions", "own-batches")
)

MOVED: dict[str, str] = {
    "adapters": "plugins.adapters",
    "building": "plugins.building",
    "contract": "plugins.contract",
    "registry": "plugins.registry",
    "sources": "plugins.sources",
    "impls.stateful": "impls.state.metric",
    "impls.ledger:Ledger": "impls.state.local:LocalState",
    "impls.ledger": "impls.state.local",
    "impls.merged:Merged": "impls.state.merged:MergedState",
    "impls.storage:Pile": "impls.state.storage:RaggedState",
    "impls.storage": "impls.state.storage",
    "impls.sync.synchronizer": "impls.state.sync.synchronizer",
    "impls.placements.tensors:TensorMetric": "impls.placements.tensor:TensorMetric",
    **dict.fromkeys(("impls.placements.tensors", "impls.placements.cells"), "compat:Retired"),
    **dict.fromkeys(("impls.formulas*", "impls.statistics*", "impls.sync*"), "compat:Retired"),
    "impls.kernels.table": "compat:Retired",
}
"""Maps an old path below `metricbench` to the present one. A path is a module, or one `module:name` in it.

An old module may be a glob pattern. The first entry that matches counts.
"""


class Retired:
    """Stands in, with its pickled attributes, for a part that a metric builds anew when it is loaded."""

    merge = CLASSES = PAIRS = PROBABILITIES = None  # Pickles look these up on such parts.

    def __init__(self, *arguments: object) -> None: ...


class _OldModules:
    """An import hook. It comes last, so a base of `check` that still has such a module gets its own."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _moves(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: _present(module.__name__, name)


def _moves(module: str) -> list[str]:
    package, _, below = module.partition(".")
    return [old for old in MOVED if package == __package__ and fnmatchcase(below, old.partition(":")[0])]


def _present(module: str, name: str) -> Any:
    path = next((MOVED[old] for old in _moves(module) if old.partition(":")[2] in ("", name)), None)
    if path is None or name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, renamed = path.partition(":")
    return getattr(import_module(f"{__package__}.{home}"), renamed or name)


sys.meta_path.append(_OldModules())
