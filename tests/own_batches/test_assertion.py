"""`mb.assert_metric` fails for the metric's own faults and for a run that shows too little."""

import importlib.util
import inspect
import re
import sys
import types
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torchmetrics
from ignite.metrics import EpochMetric
from torcheval.metrics import Metric as TorchevalMetric
from torchmetrics.utilities import dim_zero_cat

import metricbench as mb
from metricbench.errors import MachineFault
from metricbench.libraries.torchmetrics import Torchmetrics

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path", "launcher_is_running"),
    pytest.mark.filterwarnings("error::metricbench.LibraryFaultWarning"),
]

BATCHES = [(torch.arange(6) * n, torch.ones(6, dtype=torch.int64)) for n in (1, 2, 5)]


@pytest.fixture
def launcher_is_running(launcher, monkeypatch, tmp_path_factory):
    """Share the suite's fork servers, keep failed runs out of /tmp, and spend no time on shrinking."""
    launcher.server()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("runs")))
    monkeypatch.setattr("metricbench.verification.diagnosis.Diagnosis.smallest", lambda _, found, __: found)


def check(metric, *scenarios, batches=BATCHES, **options):
    return mb.assert_metric(metric, batches, scenarios=["even", *scenarios], **{"world_sizes": 2} | options)


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        check(*arguments, **options)
    return str(raised.value)


class Unmerged(TorchevalMetric):
    def __init__(self):
        super().__init__()
        self._add_state("total", torch.tensor(0))

    def update(self, values, weights):
        self.total = self.total + (values * weights).sum()

    def compute(self):
        return self.total

    def merge_state(self, others):
        return self


class Merged(Unmerged):
    def merge_state(self, others):
        self.total = self.total + sum(other.total for other in others)
        return self


class Rows(torchmetrics.Metric):
    def __init__(self, **options):
        super().__init__(**options)
        self.add_state("rows", [], "cat")

    def update(self, values, weights):
        self.rows.append(values * weights)

    def compute(self):
        return dim_zero_cat(self.rows).sum()


def test_a_sound_metric_passes_says_what_was_played_and_leaves_no_folder(capsys):
    run = mb.assert_metric(Merged(), BATCHES)
    printed = " ".join(capsys.readouterr().out.split())
    assert "Played the quick scenarios at 1 and 2 ranks: even, compute-twice," in printed
    assert 'pass scenarios="all" and world_sizes=[1, 2, 3]' in printed
    assert (run.ok, set(run.verdicts.world_size), list(Path().iterdir())) == (True, {1, 2}, [])
    assert mb.load(run.path).verdicts.equals(run.verdicts)


def test_a_failure_holds_the_finding_and_a_reproducer_that_shows_it(run_script):
    message = failure(Unmerged())
    assert re.search(r"rank 0 got \d+; rank 1 got \d+; the expected value is \d+", message)
    assert not list(Path().iterdir())
    code, output = run_script(Path(re.search(r"reproduce: python (.*)", message)[1]).read_text())
    assert (code[:6], "got" in output) == ("FAILED", True), output


def test_a_reproducer_passes_once_the_metrics_file_is_mended(run_script, monkeypatch, tmp_path):
    source = inspect.getsource(Unmerged)
    header = "import torch\nfrom torcheval.metrics import Metric as TorchevalMetric\n"
    (file := tmp_path / "evals" / "totals.py").parent.mkdir()
    file.write_text(header + source)
    # As pytest's importlib mode does, this leaves the folder off sys.path.
    spec = importlib.util.spec_from_file_location("evals.totals", file)
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "evals", types.ModuleType("evals"))
    spec.loader.exec_module(module)
    script = Path(re.search(r"reproduce: python (.*)", failure(module.Unmerged()))[1]).read_text()
    file.write_text(f"{header}{source}\n{inspect.getsource(Merged)}\nUnmerged = Merged\n")
    code, output = run_script(script)
    assert (code, "passed" in output) == (None, True), output


def test_the_faults_of_torchmetrics_are_warnings_with_their_remedies():
    with pytest.warns(mb.LibraryFaultWarning) as warned:
        run = check({"sum": Rows()}, "empty-rank", "one-rank-updates")
    empty, cached = (str(one.message) for one in warned)
    assert ("every rank a batch" in empty, "compute_with_cache=False" in cached) == (True, True)
    assert (run.ok, warned[0].filename) == (True, __file__)


def test_a_fault_of_ignite_is_a_warning():
    with pytest.warns(mb.LibraryFaultWarning, match="minimal subclass of ignite.metrics.EpochMetric"):
        check(lambda: EpochMetric(weighted_sum), "checkpoint", world_sizes=1)


def weighted_sum(values, weights):
    return float((values * weights).sum())


class CountsEmptyRanks(Rows):
    """Wrong only where a rank has no rows, which is where its base class crashes."""

    def compute(self):
        empty = torch.tensor(int(not self.update_called))
        if dist.is_initialized():
            dist.all_reduce(empty)
        return super().compute() + empty


class StaleAfterReset(Rows):
    """Wrong only in the last program of `empty-rank`, and right if the cache is turned off."""

    def reset(self):
        self.rows = []


def test_a_fault_behind_an_inherited_one_fails_with_a_reproducer_that_gets_past_that(run_script):
    message = failure(CountsEmptyRanks(), "empty-rank")
    assert "known fault of torchmetrics.Metric worked around" in message
    code, output = run_script(Path(re.search(r"reproduce: python (.*)", message)[1]).read_text())
    assert (code[:6], output.count("got")) == ("FAILED", 2), output


def test_a_fault_in_a_later_program_of_the_same_scenario_fails():
    message = failure(StaleAfterReset(), "empty-rank")
    assert "hang  yours  StaleAfterReset  2 ranks, empty-rank" in message
    assert ("in _sync_dist" in message, 'File "metricbench/' in message) == (True, False), message


def test_a_remedy_that_helps_excuses_nothing_if_the_minimal_subclass_is_sound(monkeypatch):
    by_name = {fault.name: fault for fault in Torchmetrics.faults}
    without_lists = by_name["torchmetrics caches compute() on each rank"].control
    faults = [fault._replace(control=without_lists) for fault in Torchmetrics.faults]
    monkeypatch.setattr(Torchmetrics, "faults", faults)
    assert "crash  yours  Rows  2 ranks, empty-rank" in failure(Rows(), "empty-rank")


class OnlyAlone(Merged):
    def update(self, values, weights):
        if dist.is_initialized() and dist.get_world_size() > 1:
            raise mb.Unsupported("one rank only")
        super().update(values, weights)


class Random(Merged):
    def compute(self):
        return torch.rand(())


@pytest.mark.parametrize(
    ("metric", "scenarios", "options", "gap"),
    [
        (OnlyAlone, [], {"world_sizes": [1, 2]}, "Skipped even: one rank only"),
        (Random, [], {"world_sizes": 1}, "Skipped even: no value was compared"),
        (Unmerged, [], {"batches": [(torch.zeros(4), torch.ones(4))]}, "Give batches that differ more"),
        (Unmerged, [], {"allow_failures": "*"}, "No scenario passed at 2 ranks"),
        (Merged, ["ties", "forward"], {"world_sizes": 1}, "Skipped ties.*Not played: forward"),
    ],
)
def test_a_run_that_shows_too_little_does_not_pass(metric, scenarios, options, gap):
    assert re.search(f"too little was judged.*{gap}", failure(metric, *scenarios, **options), re.DOTALL)


def test_a_run_that_is_cut_short_does_not_pass(monkeypatch):
    def fill_the_disk(*_):
        raise MachineFault("No space left on device")

    monkeypatch.setattr("metricbench.study.tasks.verify_planned", fill_the_disk)
    assert "stopped early: No space left on device" in failure(Merged)
