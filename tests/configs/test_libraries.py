import inspect
import pkgutil
from collections import Counter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from metricbench import configs
from metricbench.configs.library_search import find_classes

PLUGIN = Path(configs.__file__).with_name("library_classes.py")
TARGETS = {"torchmetrics": 170, "ignite": 50, "torcheval": 50}


def try_each_class(rank):
    """Give each class "usable", the reason why it is unsupported, or what went wrong."""
    import torch
    from torch.utils._pytree import tree_leaves

    import metricbench as mb
    from metricbench.plugins.adapters import adapt
    from metricbench.plugins.registry import REGISTRY, find_implementation

    ctx = mb.Context(device=torch.device("cpu"))

    def try_class(name, load):
        rank.note(name)
        try:
            batches = load()
            metric = adapt(find_implementation(name, name.partition(".")[0]).factory(ctx), ctx)
            metric.reset()
            for batch in batches:
                metric.update(*batch if isinstance(batch, tuple) else [batch])
            finite = any(torch.as_tensor(leaf).isfinite().any() for leaf in tree_leaves(metric.compute()))
        except mb.Unsupported as reason:
            return str(reason)
        except Exception as error:
            return repr(error)
        return "usable" if finite else "gives no finite number"

    return {name: (try_class(name, entry.load), entry.split) for name, entry in REGISTRY.batches.items()}


@pytest.fixture(scope="module")
def classes(launcher_with):
    with launcher_with(PLUGIN).start(1) as group:
        return group.call(try_each_class)[0]


def test_every_class_gives_a_number_or_says_what_it_needs(classes):
    expected = ("usable", "needs the package ", "needs to download ", "needs no batches")
    assert {name: status for name, (status, _) in classes.items() if not status.startswith(expected)} == {}


@pytest.mark.parametrize("library", [name for name in TARGETS if find_spec(name)])
def test_enough_classes_are_usable(classes, library):
    usable = Counter(name.partition(".")[0] for name, (status, _) in classes.items() if status == "usable")
    assert usable[library] >= TARGETS[library]


@pytest.mark.parametrize("package", ["torchmetrics", "ignite.metrics", "torcheval.metrics"])
def test_reading_the_source_finds_the_classes_that_importing_it_finds(package):
    root = pytest.importorskip(package)
    modules = [found.name for found in pkgutil.walk_packages(root.__path__, f"{package}.")]
    imported = {
        f"{module}:{name}"
        for module in modules
        if "._" not in module
        for name, cls in inspect.getmembers(import_module(module), inspect.isclass)
        if cls.__module__ == module and not name.startswith(("_", "Base"))
        if all(hasattr(cls, method) for method in ("reset", "update", "compute"))
        if not inspect.isabstract(cls) and "__new__" not in vars(cls)
    }
    assert set(find_classes(package).values()) == imported


def test_a_window_over_updates_keeps_its_batches_whole(classes):
    assert classes["torchmetrics.RunningMean"] == ("usable", False)
    assert classes["torchmetrics.MeanMetric"] == ("usable", True)


def refuse_new_classes(rank):
    """Give the reasons for classes that an upgrade might add: one matches no rule, one a rule that fails."""
    from library_classes import load_batches

    import metricbench as mb

    reasons = []
    for path in ("torchmetrics.image.Unheard", "torchmetrics.regression.OneArgument"):
        with pytest.raises(mb.Unsupported) as caught:
            load_batches(path, "torchmetrics:SumMetric")
        reasons.append(str(caught.value))
    return reasons


def test_a_class_that_no_rule_suits_is_unsupported(launcher_with):
    with launcher_with(PLUGIN).start(1) as group:
        unmatched, unsuited = group.call(refuse_new_classes)[0]
    assert unmatched == "no rule in library_rules.py covers this class"
    assert unsuited.startswith(f"{unmatched}: TypeError")
