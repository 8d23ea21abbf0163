"""The catalogue's `wer` in whole runs, and beside a user's own metric of that name."""

import re
import shutil
from pathlib import Path

import pytest
from torchmetrics.text import MatchErrorRate

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.config import Overrides, read
from metricbench.plugins import registry
from metricbench.study import set_up

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RELEASED = Path(__file__).parents[1] / "fixtures/release-34d0bd2/wer"
BRIEF = """
timing = { launches = 2, rounds = 2, batches = 2 }
verify = { scenarios = ["even"], shrink_seconds = 0 }
axes.world_size = 2
"""
FOR_THE_SHIPPED = """
from torchmetrics.text import MatchErrorRate

import metricbench as mb


@mb.batches("wer", shipped=True)
def sentences():
    return [(["the cat sat", "hi"], ["the cat", "hi"]), ("a dog ran off", "the dog ran"), (("a",), ("b c",))]


@mb.workload("talk", inputs="sentences")
def talk(ctx):
    return lambda: ((("a b c " * n, "d"), ["a c " * (n + ctx.rank), "d"]) for n in (1, 2))


mb.implementation("wer", name="match")(lambda ctx: MatchErrorRate().to(ctx.device))
"""


def statuses(run):
    return {name: set(rows.status) for name, rows in run.verdicts.groupby("contender")}


def test_the_released_manuals_plugin_keeps_its_meaning():
    """`match` is no word error rate, and passes since it is compared with itself alone."""
    for name in ("my_wer.py", "brief.toml"):
        shutil.copy(RELEASED / name, name)
    stored = mb.load(RELEASED / "run")
    run = mb.verify("brief.toml", workloads="own-batches", world_sizes=2, device="cpu", quiet=True)
    assert statuses(run) == statuses(stored) == {"word": {"pass"}, "match": {"pass"}, "jiwer": {"wrong"}}
    assert set(run.verdicts.oracle) == {"one-process"}
    assert not run.ok
    assert [case.id for case in run.manifest.cases] == [case.id for case in stored.manifest.cases]
    assert any("give @mb.batches shipped=True" in note for note in run.manifest.notes)


def test_its_released_reproducer_shows_the_fault_and_then_its_fix(run_script, tmp_path):
    (script,) = RELEASED.glob("run/reproducers/*.py")
    text, plugin = (
        script.read_text().replace("/srv/project", str(tmp_path)),
        (RELEASED / "my_wer.py").read_text(),
    )
    for source, failed in ((plugin, True), (plugin.replace("sync_on_compute=False", ""), False)):
        Path("my_wer.py").write_text(source)
        code, output = run_script(text)
        assert (bool(code), bool(re.search("got .*, expected", output))) == (failed, failed), output


def test_a_function_named_wer_keeps_its_name_and_is_compared_with_itself():
    def wer():
        return MatchErrorRate()

    batches = [(["the cat sat", "hello"], ["the cat", "hello"]), (["a dog ran off"], ["the dog ran"])]
    run = mb.verify_metric(wer, batches, scenarios="even", world_sizes=2, quiet=True)
    assert run.verdicts[["metric", "oracle", "status"]].values.tolist() == [["wer", "one-process", "pass"]]


def test_batches_and_workloads_can_feed_the_shipped_metric():
    Path("mine.py").write_text(FOR_THE_SHIPPED)
    Path("brief.toml").write_text(BRIEF)
    workloads = ["metric-only", "own-batches", "talk"]
    run = mb.run("brief.toml", plugins="mine.py", impls=["match", "module"], workloads=workloads, quiet=True)
    assert statuses(run) == {"module": {"pass"}, "match": {"wrong"}}
    assert [case.workload for case in run.manifest.cases] == workloads
    assert set(run.verdicts.oracle) == {"reference"}
    assert len(run.profiles.query("contender == 'module' and note == ''")) == 3


@pytest.mark.parametrize("name", [*sorted(set(DEFINITIONS) - registry.FIRST_METRICS), "mse"])
@pytest.mark.parametrize(
    ("parts", "is_own"),
    [
        ("implementation", False),
        ("batches", False),
        ("implementation batches", True),
        ("implementation workload", True),
        ("implementation shipped-batches workload", False),
    ],
)
def test_what_takes_over_a_name(monkeypatch, name, parts, is_own):
    monkeypatch.setattr(registry, "REGISTRY", registry.Registry())
    decorators = {
        "implementation": mb.implementation(name, name="torchmetrics"),
        "batches": mb.batches(name),
        "shipped-batches": mb.batches(name, shipped=True),
        "workload": mb.workload("mine"),
    }
    for part in parts.split():
        decorators[part](print)
    is_own = is_own and name != "mse"
    assert (registry.find_definition(name) is not DEFINITIONS[name]) == is_own
    assert any(one.shipped for one in registry.implementations() if one.metric == name) != is_own
    if is_own:
        assert not registry.find_implementation(name, "torchmetrics").replaces_shipped


def test_batches_for_a_shipped_metric_must_name_one():
    with pytest.raises(mb.UsageError, match=r'no shipped metric "were". .*wer'):
        mb.batches("were", shipped=True)


@pytest.mark.parametrize(
    ("axes", "sizes"),
    [
        ("", [(8, "20", 4)]),
        (
            'axes = { batch_size = 3, shape = ["7", "8x8"], dtype = ["float16", "float32"] }',
            [(3, "7", 4), (3, "20", 4)],
        ),
    ],
)
def test_the_cases_of_sentences(axes, sizes):
    Path("sizes.toml").write_text(f'metrics = "cer"\n{axes}')
    request = read(
        "sizes.toml", Overrides(world_sizes=[1], workloads=["metric-only", "digits"], device="cpu")
    )
    plan = set_up(request).plan
    assert [(case.batch_size, case.shape, case.batches) for case in plan.cases] == sizes
    assert {one.role for case in plan.cases for one in case.contenders} == {"metric"}
    assert "cer is not run on digits, which has no sentences inputs." in plan.notes
