"""How much of a study runs at once, on machines of several sizes."""

from dataclasses import replace

import pytest

from metricbench.config import Overrides, read
from metricbench.study import capacity, set_up

GIB = 1 << 30


@pytest.fixture(scope="module")
def setup():
    overrides = Overrides(device="cpu", metrics=["accuracy"], impls=["cpu-tensor"], world_sizes=[1, 2])
    return set_up(read(None, overrides), "run")


def on(setup, *, traces=False, **machine):
    inventory = replace(setup.inventory, environment=setup.inventory.environment.model_copy(update=machine))
    request = setup.request.with_config(
        profile=setup.request.config.profile.model_copy(update={"traces": traces})
    )
    return replace(setup, inventory=inventory, request=request)


def test_profiles_share_the_machine_only_within_its_cores_and_memory_and_with_no_trace(setup):
    assert capacity.profilers(on(setup, cores=8, memory_bytes=256 * GIB)) == 4
    assert capacity.profilers(on(setup, cores=8, memory_bytes=6 * GIB)) == 1
    assert capacity.profilers(on(setup, cores=8, memory_bytes=256 * GIB, traces=True)) == 1


def test_world_sizes_take_the_room_that_subjects_leave(setup):
    large, (subject,) = on(setup, cores=16, memory_bytes=256 * GIB), setup.plan.subjects
    crowded = replace(large, plan=replace(setup.plan, subjects=[subject] * 5))
    assert (capacity.sizes_at_once(large, subject), capacity.sizes_at_once(crowded, subject)) == (8, 1)
    wide = subject.metric.model_copy(update={"params": {"num_classes": 128_256}})
    assert capacity.sizes_at_once(large, subject.model_copy(update={"metric": wide})) == 1
