from pathlib import Path

import pytest

from metricbench.config import Overrides, read
from metricbench.store import Contender, MetricSpec, Subject
from metricbench.study.setup import discover
from metricbench.verification.scenarios import NAMES
from metricbench.verification.subject import verify_subject


@pytest.fixture(scope="session")
def verify():
    """`verify(metric, impl, scenarios, world_sizes)` gives the records for a metric of `forms.py`."""
    launcher, inventory = discover(
        read(None, Overrides(plugins=[Path(__file__).with_name("forms.py")], device="cpu"))
    )

    def run(metric, impl, scenarios=NAMES, world_sizes=(2,), shrink=0):
        spec, contender = MetricSpec(name=metric, label=metric), Contender(label=impl, impl=impl)
        return verify_subject(
            launcher,
            Subject(metric=spec, contender=contender, device="cpu"),
            inventory.definitions[metric],
            scenarios=scenarios,
            world_sizes=world_sizes,
            seed=0,
            shrink_seconds=shrink,
            own=inventory.batches[metric],
        )

    return run
