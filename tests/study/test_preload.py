import sys
from importlib.util import find_spec

from metricbench.launch import Launcher
from metricbench.study.preload import PRELOAD


def test_a_rank_starts_with_every_preloaded_module_and_without_the_implementations():
    """The fork server passes over a name that does not import, so a stale one would only make ranks slow."""
    [loaded] = Launcher(preload=PRELOAD).run(1, lambda rank: set(sys.modules), distributed=False)
    wanted = {name.removesuffix(".*") for name in PRELOAD if find_spec(name.partition(".")[0])}
    assert wanted | {"metricbench.timing.worker", "metricbench.study.inventory"} <= loaded
    assert "metricbench.impls" not in loaded
