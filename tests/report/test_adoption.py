"""The lines that adopt the winner are executed, and must build what was timed."""

import ast
import sys

import pytest
import torch

import metricbench as mb
from metricbench.plugins import registry
from metricbench.report import adoption
from metricbench.report.data import ReportData
from metricbench.report.exports.markdown import summary
from metricbench.store import Contender, MetricSpec
from tests.records import make_case, verdict
from tests.report.runs import HOSTILE, case, printed, simple, stored, timed

SCORES, LABELS = torch.tensor([[3.0, 2, 1], [3, 2, 1], [3, 2, 1], [1, 2, 3]]), torch.tensor([0, 1, 2, 1])
TOP_2 = MetricSpec(name="top_k_accuracy", label="top-2", params={"k": 2})
SAME = (1e-6, 1e-6)


def built(line):
    names = {"mb": mb}
    exec(line, names)
    return names["metric"]


def won_by(contender, folder, metric=TOP_2, plugins=()):
    only = make_case(metric, contenders=(contender, Contender(label="ignite", impl="ignite")), num_classes=3)
    return stored(
        folder, [only], timed(only, {contender.label: SAME}, noise=1e-4), config={"plugins": list(plugins)}
    )


@pytest.mark.parametrize(
    ("fields", "call"),
    [
        ({"impl": "cpu-tensor"}, 'mb.create("top_k_accuracy", "cpu-tensor", k=2, num_classes=3)'),
        (
            {"impl": "module", "variant_of": ("custom-cpu",)},
            'mb.module("top_k_accuracy", k=2, num_classes=3)',
        ),
        ({"impl": "torchmetrics"}, 'mb.create("top_k_accuracy", "torchmetrics", k=2, num_classes=3)'),
        (
            {"impl": "cpu-tensor", "label": "cpu-tensor (rank-zero)", "sync": "rank-zero"},
            'mb.create("top_k_accuracy", "cpu-tensor", k=2, num_classes=3, sync="rank-zero")',
        ),
    ],
)
def test_the_line_in_each_summary_builds_the_winner_with_the_cases_parameters(tmp_path, fields, call):
    run = won_by(Contender(**{"label": fields["impl"]} | fields), tmp_path)
    line = f"metric = {call}"
    for text in printed(run, 60), printed(run, 60, verbose=True), summary(ReportData(run)):
        assert line in map(str.strip, text.splitlines())
    metric = built(line)
    metric.update(SCORES, LABELS)
    assert float(metric.compute()) == 0.75  # It is 0.25 for the best class alone.


@pytest.mark.parametrize("module", ["own_top_k", "own-top-k"])
def test_the_line_of_a_users_winner_imports_its_plug_in(tmp_path, monkeypatch, module):
    (tmp_path / f"{module}.py").write_text(
        "import types\n"
        "import metricbench as mb\n"
        "mb.implementation('top_k_accuracy', name='module')(\n"
        "    lambda ctx: types.SimpleNamespace(reset=dict, update=dict, compute=lambda: dict(ctx.params))\n"
        ")\n"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry.REGISTRY, "implementations", {})
    mine = Contender(label="module (yours)", impl="module", replaces_shipped=True, registered_in=module)
    (line,) = adoption.lines(ReportData(won_by(mine, tmp_path / "run", plugins=[f"{tmp_path}/{module}.py"])))
    assert built(line).compute().items() >= {"k": 2, "num_classes": 3}.items()
    assert registry.find_implementation("top_k_accuracy", "module").registered_in == module
    del sys.modules[module]


@pytest.mark.parametrize(
    ("usage", "lines"), [(None, []), ("{'mine': Mine({device})}", ["metric = {'mine': Mine(\"cpu\")}"])]
)
def test_a_recording_is_never_imported_and_a_declared_usage_is_printed(tmp_path, usage, lines):
    winner = Contender(label="mine", impl="mine", registered_in="catalogue", usage=usage)
    run = won_by(winner, tmp_path, plugins=["recording/recorded_metrics.py", "recording/catalogue.py"])
    assert adoption.lines(ReportData(run)) == lines


def test_a_gpu_case_names_its_device():
    line = adoption.statement(make_case("mse", device="cuda"), Contender(label="ignite", impl="ignite"))
    assert line == 'metric = mb.create("mse", "ignite", device="cuda")'


@pytest.mark.parametrize("text", [*HOSTILE, '"); import os #', "class", "\U0001f600"])
def test_no_name_in_a_run_becomes_code(tmp_path, text):
    metric = MetricSpec(name=text, label=text, params={text: [text]})
    run = won_by(Contender(label=text, impl=text, registered_in=text), tmp_path, metric)
    run.records.verdicts.append(verdict(text, "wrong", metric=text, scenario=f"{text}\nprint()"))
    (line,) = adoption.lines(ReportData(run))
    imported, call = (one.value for one in ast.parse(line).body)
    assert list(map(ast.literal_eval, [*imported.args, *call.args])) == [text] * 3
    assert [ast.literal_eval(one.value) for one in call.keywords] == [3, {text: [text]}]


def test_variants_that_tie_share_a_line_and_other_winners_say_where_they_win(tmp_path):
    impls = ("custom-cpu", "module", "ignite")
    cases = [case("mse", impls, variants={"module": "custom-cpu"}, batch_size=size) for size in (8, 16, 32)]
    costs = (
        {"custom-cpu": SAME, "module": (2e-6, 2e-6)},
        {"custom-cpu": (1.01e-6, 1.01e-6), "module": SAME},
        {"ignite": (1e-7, 1e-7)},
    )
    run = stored(tmp_path, cases, *(timed(*pair, noise=1e-4) for pair in zip(cases, costs, strict=True)))
    first, second = adoption.lines(ReportData(run))
    assert first == 'metric = mb.create("mse", "custom-cpu")  # for 2 of 3 cases'
    assert second.startswith('metric = mb.create("mse", "ignite")  # for ')
    assert "32 rows" in second


@pytest.mark.parametrize(
    ("costs", "fields", "failures", "remark"),
    [
        ({"ignite": (2.02e-6, 2.02e-5)}, {}, [], "it ties with ignite"),
        ({}, {"launches": 1}, [], "one launch cannot confirm its lead"),
        ({}, {}, [verdict("custom-cpu", "hang", scenario="empty-rank")], "it fails the scenario empty-rank"),
    ],
)
def test_a_doubt_about_the_winner_stands_in_its_line(tmp_path, costs, fields, failures, remark):
    only = case(**fields)
    (line,) = adoption.lines(ReportData(stored(tmp_path, [only], timed(only, costs, noise=1e-4), *failures)))
    assert line.endswith(f'"custom-cpu", num_classes=10)  # {remark}')


def test_nothing_is_recommended_without_a_contest(tmp_path):
    assert adoption.lines(ReportData(simple(tmp_path, impls=["ignite"]))) == []
