from pathlib import Path

import pytest

from metricbench.catalog import DEFINITIONS
from metricbench.store import Contender, MetricSpec, Subject
from metricbench.verification.scenarios import NAMES
from metricbench.verification.subject import verify_subject

HERE = Path(__file__).parent
PLUGINS = (
    *sorted(HERE.glob("planted/*.py")),
    HERE / "sound.py",
    HERE.parent / "impls/libraries/zeros_and_cat.py",
)


@pytest.fixture(scope="session")
def verify(launcher_with):
    """`verify(metric, impl, scenarios, world_sizes)` gives the records. Nothing is shrunk unless asked."""
    launcher = launcher_with(*PLUGINS)

    def run(
        metric,
        impl,
        scenarios=NAMES,
        world_sizes=(1, 2, 3),
        *,
        shrink=0,
        seed=0,
        timeout=120,
        at_once=1,
        **params,
    ):
        subject = Subject(
            metric=MetricSpec(name=metric, label=metric, params=params),
            contender=Contender(label=impl, impl=impl),
            device="cpu",
        )
        return verify_subject(
            launcher.replace(timeout=timeout),
            subject,
            DEFINITIONS[metric],
            scenarios=scenarios,
            world_sizes=world_sizes,
            seed=seed,
            shrink_seconds=shrink,
            sizes_at_once=at_once,
        )

    return run
