"""A plug-in's own batches and workloads in `verify`, `run`, `check`, `--resume` and pytest."""

import re
from pathlib import Path

import pytest

import metricbench as mb
from metricbench.analysis.ranking import rank
from metricbench.report.wording import format_value
from metricbench.store.records import JOURNAL
from tests.gate.project import Project, failures
from tests.program import metricbench

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BRIEF = (
    'timing = { launches = 2, rounds = 2, batches = 4 }\nverify.scenarios = ["even"]\naxes.world_size = 2\n'
)

LETTERS = """
import torch

import metricbench as mb


class Letters(mb.StatefulMetric):
    length = staticmethod(len)

    def __init__(self, ctx):
        super().__init__(ctx, {"total": mb.State(0.0), "words": mb.State(0)})

    def update(self, words, weights):
        total = sum(self.length(word) * float(weight) for word, weight in zip(words, weights.tolist()))
        self.add(total=float(total), words=len(words))

    def finish(self, state):
        return state["total"] / state["words"]


mb.implementation("letters", name="mine")(Letters)
"""
BATCHES = """
@mb.batches("letters")
def words():
    return [dict(words=["naïve" * n, "to", "é"], weights=torch.rand(3) + n) for n in range(1, 4)]
"""
WORKLOAD = """
@mb.workload("talk")
def talk(ctx):
    return lambda: (dict(words=["é" * n] * n, weights=torch.rand(n) + ctx.rank) for n in range(1, 5))
"""
RIVALS = """
mb.implementation("letters", name="twin")(type("Twin", (Letters,), {}))


@mb.implementation("letters", name="bytes")
class Bytes(Letters):
    def length(self, word):
        return len(word.encode())


@mb.implementation("letters", name="local")
class Local(Letters):
    def compute(self):
        return self.finish(self.state)
"""

SEGMENTATION = """
import torch

import metricbench as mb


@mb.metric("pixels", inputs="classification", counts=True)
def pixels(preds, target):
    hits = sum((scores.argmax(0) == labels).sum() for scores, labels in zip(preds, target))
    return hits / sum((labels != 255).sum() for labels in target)


class Pixels(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {"hits": mb.State(0), "pixels": mb.State(0)})

    def update(self, preds, target):
        assert preds.ndim == 4
        self.add(hits=(preds.argmax(1) == target).sum(), pixels=(target != 255).sum())

    def finish(self, state):
        return state["hits"] / state["pixels"]


class FlatOnly(Pixels):
    def update(self, preds, target):
        self.add(hits=(preds.argmax(-1) == target).sum(), pixels=target.numel())


mb.implementation("pixels", name="sound")(Pixels)
mb.implementation("pixels", name="flat-only")(FlatOnly)


@mb.workload("seg", inputs="classification")
def seg(ctx):
    def batch(size):
        target = torch.randint(5, (2, size, size))
        target[:, 0] = 255
        return torch.randn(2, 5, size, size), target

    return lambda: map(batch, (8, 6))
"""


def write(text, name="mine.py"):
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize(
    ("data", "workload"), [(BATCHES, "own-batches"), (WORKLOAD, "talk")], ids=["batches", "workload"]
)
def test_run_times_and_profiles_on_them_and_marks_those_that_disagree(data, workload, capsys):
    run = mb.run(write(BRIEF, "brief.toml"), plugins=write(LETTERS + data + RIVALS))
    timed = run.verdicts.dropna(subset="case").set_index("impl")
    assert (set(timed.workload), set(run.verdicts.oracle)) == ({workload}, {"one-process"})
    assert timed.status.to_dict() == {"mine": "pass", "twin": "pass", "bytes": "pass", "local": "wrong"}
    assert timed.disagrees_with.to_dict() == {
        "mine": ["bytes"],
        "twin": ["bytes"],
        "bytes": ["mine", "twin"],
        "local": [],
    }
    assert (
        set(run.samples.query("role == 'metric'").impl) == set(run.profiles.impl) == {"mine", "twin", "bytes"}
    )
    assert set(run.profiles.collectives_per_compute) == {1}
    assert set(run.profiles.host_syncs_per_update) == {1}
    assert run.verdicts.query("scenario == 'even' and status != 'pass'").impl.tolist() == ["local"]
    text = capsys.readouterr().out
    assert "bytes ‡" in text
    groups = dict(re.findall(r"^(mine|twin|bytes) +([AB]) +\d", text, re.MULTILINE))
    assert groups == {"mine": "A", "twin": "A", "bytes": "B"}


def test_a_workload_supplies_the_batches_and_no_flat_rows_are_given_to_a_metric_of_maps():
    run = mb.verify(
        plugins=write(SEGMENTATION), scenarios=["even", "uneven-rows", "ties"], world_sizes=2, quiet=True
    )
    statuses = run.verdicts.groupby("impl").status.agg(list).to_dict()
    assert statuses == {"sound": ["pass", "skipped", "pass"], "flat-only": ["error", "skipped", "error"]}
    assert run.manifest.unused == []


def test_a_workload_with_changing_shapes_is_a_case_too():
    run = mb.verify(
        plugins=write(SEGMENTATION),
        impls="sound",
        workloads="seg",
        scenarios="even",
        world_sizes=2,
        quiet=True,
    )
    assert run.verdicts.set_index("scenario").status.to_dict() == {"seg": "pass", "even": "pass"}


def test_a_reference_that_needs_one_shape_is_told_why_it_got_a_list():
    plugin = write(SEGMENTATION.replace("zip(preds, target)", "zip(preds.copy(order='C'), target)"))
    run = mb.verify(plugins=plugin, impls="sound", scenarios="even", world_sizes=1, quiet=True)
    assert not run.ok
    assert "changes between batches, it is passed as a list of its rows" in run.verdicts.reason[0]


def test_what_was_not_used_is_named_beside_the_pass(capsys):
    plugin = write(LETTERS + BATCHES + SEGMENTATION)
    run = mb.verify(plugins=plugin, metrics="mse", impls="cpu-tensor", scenarios="even", world_sizes=1)
    assert run.ok
    unused = 'the workload "seg" and the batches of "letters"'
    expected = f"Passed. 1 of 1 check passed. No check used {unused}."
    assert expected in " ".join(capsys.readouterr().out.split())


def test_batches_add_to_the_drawn_rows_of_a_catalogue_metric():
    plugin = """
import torch
import metricbench as mb

mb.batches("accuracy")(lambda: [(torch.eye(5) * 1e4 + n, torch.arange(5).roll(n % 2)) for n in range(3)])

@mb.implementation("accuracy", name="clamps")
class Clamps:
    def __init__(self, ctx):
        self.metric = mb.create("accuracy", "cpu-tensor", **ctx.params)
        self.reset, self.compute = self.metric.reset, self.metric.compute

    def update(self, preds, target):
        self.metric.update(preds.where(preds < 5000, -1.0), target)
"""
    run = mb.verify(plugins=write(plugin), scenarios=["even", "ties"], world_sizes=1, quiet=True)
    assert run.verdicts.status.tolist() == ["wrong", "pass"]
    assert run.verdicts.reason[0].startswith("the value differs from the definition")


def test_bad_batches_give_exit_code_2(capsys):
    assert metricbench("verify", "--plugin", write(LETTERS + 'mb.batches("letters")(lambda: 1 / 0)')) == 2
    assert 'the batches of "letters": their function raised ZeroDivisionError' in capsys.readouterr().err
    assert metricbench("verify", "--plugin", write(LETTERS + 'mb.batches("letters")(lambda: ["one"])')) == 2
    assert "refuses batch 0 in one process: TypeError" in capsys.readouterr().err


def test_resume_goes_on_unless_the_batches_have_changed():
    plugin = write(LETTERS + BATCHES.replace('"to"', 'open("word.txt").read()'))
    options = {"plugins": plugin, "scenarios": "even", "world_sizes": 1, "out": "run", "quiet": True}
    write("to", "word.txt")
    mb.verify(**options)
    write("", f"run/{JOURNAL}")
    write("", "run/verdicts.jsonl")
    assert mb.verify(**options, resume=True).verdicts.status.tolist() == ["pass"]
    write("too", "word.txt")
    with pytest.raises(mb.UsageError, match="the batches of letters"):
        mb.verify(**options, resume=True)


def test_check_fails_a_value_that_has_changed_although_it_is_consistent(tmp_path, monkeypatch):
    project = Project(tmp_path / "work")
    monkeypatch.chdir(project.root)
    project.configure('"mse"', '"letters"')
    project.commit({"mine.py": LETTERS + BATCHES})
    project.write(
        {"mine.py": (LETTERS + BATCHES).replace("staticmethod(len)", "lambda self, word: len(word.encode())")}
    )
    result = project.check()
    [failure] = [check for check in failures(result) if check["rule"] != "time"]
    assert (failure["outcome"], failure["where"]) == ("broken", "letters-own-batches-w1-n2")
    base, new = (mb.load(project.out / side) for side in ("base", "new"))
    was, now = (format_value(run.verdicts.dropna(subset="case").expected.item()) for run in (base, new))
    assert failure["detail"].endswith(f"on the same batches has changed from {was} on the base to {now}")
    assert new.samples.empty
    assert any("shows consistency" in note for note in result["notes"])


def test_an_approximation_is_ranked_with_its_error_beside_it(capsys):
    plugin = """
import metricbench as mb
from torchmetrics.classification import BinaryAUROC

for name, tolerance in (("binned", 1e-2), ("undeclared", None)):
    factory = lambda ctx: BinaryAUROC(thresholds=20, compute_with_cache=False)
    mb.implementation("roc_auc", name=name, tolerance=tolerance)(factory)
"""
    config = write(BRIEF + "profile.enabled = false", "brief.toml")
    run = mb.run(config, plugins=write(plugin), impls=["binned", "undeclared", "cpu-tensor"], world_sizes=1)
    [ranking] = rank(run)
    assert {entry.contender.label for entry in ranking.ranked()} == {"binned", "cpu-tensor"}
    error = ranking.entry("binned").verdict.error
    assert 1e-4 < error < 1e-2
    assert f"binned (error {error:.1e})" in capsys.readouterr().out


def test_the_pytest_plugin_takes_batches_from_the_test_module(pytester):
    tests = """
import pytest

@pytest.mark.metricbench(scenarios=["even", "rebatched", "ties"], world_sizes=2)
def test_letters(metric_verdicts):
    assert {verdict.oracle for verdict in metric_verdicts} == {"one-process"}

def test_speed(metric_benchmark, benchmark):
    metric_benchmark("letters", "mine", launches=1, rounds=2)
    assert benchmark.extra_info["workload"] == "own-batches"
"""
    pytester.makepyfile(LETTERS + BATCHES + tests)
    pytester.runpytest_inprocess("-p", "no:hypothesispytest").assert_outcomes(passed=3, skipped=1)
