import sys
from pathlib import Path

import pytest

from metricbench.catalog import DEFINITIONS
from metricbench.launch import Launcher
from metricbench.store import Contender, MetricSpec, Subject
from metricbench.study.preload import PRELOAD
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

    def run(metric, impl, scenarios=NAMES, world_sizes=(1, 2, 3), *, shrink=0, seed=0, timeout=120, **params):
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
        )

    return run


def in_a_fork(rank, script, arguments):
    """Runs a script as the main program. A rank has the libraries imported, which saves seconds a script."""
    sys.argv = [str(script), *arguments]
    try:
        exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__", "__file__": str(script)})
    except SystemExit as ended:
        return ended.code


@pytest.fixture
def run_script(tmp_path):
    def run(text, *arguments):
        """What it exits with, and its output."""
        script = tmp_path / "reproducer.py"
        script.write_text(text)
        with Launcher(preload=PRELOAD, timeout=300).start(1, distributed=False) as group:
            [code] = group.call(in_a_fork, script, arguments)
            return code, group.logs()[0]

    return run
