from metricbench.libraries import LIBRARIES
from metricbench.plugins import registry


def test_a_factorys_module_is_named_after_its_library_as_reproducers_expect():
    folder = "metricbench.impls.libraries."
    modules = {getattr(one.factory, "func", one.factory).__module__ for one in registry.implementations()}
    adapters = {one.removeprefix(folder) for one in modules if one.startswith(folder)}
    assert "ignite_roc_auc" in adapters
    assert not [one for one in adapters if not one.startswith(tuple(each.name for each in LIBRARIES))]
