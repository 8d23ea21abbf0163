"""--rerun in real jobs of two ranks, with true values from one call of the model on all rows."""

import os
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

from metricbench.audit.logs import read_jobs
from metricbench.audit.pass_facts import describe_passes, pass_facts
from metricbench.audit.reruns import RerunOutcome, Reruns
from metricbench.audit.script import ScriptEnd, run_script
from metricbench.errors import UsageError
from tests.audit.auditing import LOSSES, PADDED, SCRIPTS, TORCHRUN

MEAN, SUM = approx(LOSSES.mean().item(), abs=2e-5), approx(LOSSES.sum().item(), abs=2e-4)
ROOM = 10**9


@dataclass
class Rerun:
    folder: Path
    logs: Path
    outcome: RerunOutcome

    def all(self, label):
        return [one for (_, name, _), one in self.outcome.findings.items() if name == label]

    def __getitem__(self, name):
        (only,) = self.all(f"{name} loss")
        return only

    def again(self, command, one_process):
        """Takes this first run, and makes other reruns."""
        end = ScriptEnd(0, 1.0, [])
        return Reruns(command, one_process).run(self.logs, read_jobs(self.logs), end, ROOM, None)


def rerun(folder, command, one_process=None):
    (logs := folder / "logs").mkdir()
    with chdir(folder):
        reruns, end = Reruns(command, one_process), run_script(command, logs, ROOM)
        assert end.code == 0
        return Rerun(folder, logs, reruns.run(logs, read_jobs(logs), end, ROOM, None))


@pytest.fixture(scope="module")
def meters(tmp_path_factory):
    return rerun(tmp_path_factory.mktemp("meters"), [*TORCHRUN, str(SCRIPTS / "meters.py")])


def test_the_runs_come_in_order_and_leave_the_training_loader_alone(meters):
    runs = (meters.folder / "runs.txt").read_text().splitlines()
    assert runs == ["2 8 8", "1 8 8", "1 5 8", "2 8 8"]  # Ranks, and the validation and training batch sizes.
    assert meters.outcome.notes == []


@pytest.mark.parametrize(
    "name",
    [
        *("sharded", "even means", "own batches", "filtered", "leftover", "merged", "stream", "half"),
        *("own choice", "own first rows"),
    ],
)
def test_a_right_number_passes_and_is_not_called_right(meters, name):
    assert meters[name].status == "pass"
    assert "depends on neither the ranks nor the batch size" in meters[name].reason


@pytest.mark.parametrize(
    ("name", "cause", "expected", "words"),
    [
        ("padded", "rows-repeated", MEAN, "delivered 38 rows instead of 37"),
        ("dropping", "rows-dropped", MEAN, "never saw 5 of the 37 rows"),
        ("own dropping", "rows-dropped", MEAN, "never saw 5 of the 37 rows"),
        ("sorted dropping", "rows-dropped", MEAN, "never saw 5 of the 37 rows"),
        ("statistics", "models-differ", MEAN, "batch-norm statistics (1.running_mean)"),
        ("workers", "rows-repeated", SUM, "loader workers delivered the same sequence"),
        ("whole stream", "rows-repeated", SUM, "ranks delivered the same sequence"),
        ("misordered", "depends-on-ranks", MEAN, "in the right order"),
        ("unmerged", "depends-on-ranks", MEAN, "merges the ranks' results"),
    ],
)
def test_a_fault_gets_its_cause(meters, name, cause, expected, words):
    finding = meters[name]
    assert (finding.status, finding.cause, finding.expected) == ("wrong", cause, expected)
    assert words in finding.reason


def test_a_finding_quotes_the_line_and_names_the_true_side_only_if_it_is_known(meters):
    printed, true = f"{LOSSES[PADDED].mean():.5f}", f"{LOSSES.mean():.5f}"
    assert meters["padded"].rank_values == [float(printed)]
    assert f"`padded loss {printed}`" in meters["padded"].reason
    assert f"The true value is {true}" in meters["padded"].reason
    for name in ("uneven means", "misordered", "dropping"):
        assert "true" not in meters[name].reason


@pytest.mark.parametrize(
    "name",
    [
        "uneven means",
        "own means",
        "constant short",
        "constant short on ranks",
        "divisor short",
    ],
)
def test_a_number_that_the_batches_make_wrong(meters, name):
    assert meters[name].cause == "depends-on-batch-size"


def test_a_label_may_hold_a_count_that_differs_between_runs(meters):
    assert [(one.cause, one.expected) for one in meters.all("loss over 38 rows")] == [("rows-repeated", MEAN)]


def test_a_ranks_share_beside_the_merged_value_is_no_result(meters):
    assert [label for _, label, _ in meters.outcome.not_evaluation] == ["share loss"]
    assert not meters.all("share loss")


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("noisy", "does not repeat itself"),
        ("limited", "stops before its loader's end"),
        ("perturbed", "draws random numbers"),
        ("first rows", "may rely on its batches of one row"),
        ("prebatched", "could not change the batch size"),
        ("own gaps", "leaves out 4 rows in every run"),
        ("own tail", "leaves out 3 rows in every run"),
        ("sorted choice", "leaves out 5 rows in every run"),
        ("constant full", "a batch size of its own at meters.py:"),
        ("divisor full", "a batch size of its own at meters.py:"),
        ("position", "a batch size of its own at meters.py:"),
        ("one batch", "all rows in one batch"),
        ("always padded", "repeats 3 rows in every run"),
        ("distributed", "in one process did not report this number"),
        ("trained", "Rank 0's weights differ"),
    ],
)
def test_what_a_rerun_cannot_judge_is_not_blamed(meters, name, why):
    assert {(one.status, one.cause, why in one.reason) for one in meters.all(f"{name} loss")} == {
        ("skipped", None, True)
    }


def test_the_facts_of_each_pass(meters):
    (job,) = read_jobs(meters.logs)
    lines = (SCRIPTS / "meters.py").read_text().splitlines()

    def passes(comment):
        return [one for one in job.purposes if lines[one.stack[-1][1] - 1].endswith(f"# {comment}")]

    facts = pass_facts(job, *passes("padded"))
    assert (facts.size, facts.seen, facts.repeated, facts.never_seen, facts.models) == (37, 37, 1, 0, "")
    assert list(job.purposes.values())[-6:] == ["training", "evaluation"] * 3
    sentences = describe_passes([job])
    assert len(sentences) == 6
    assert "so 1 row was a repeat. The ranks' models are equal." in sentences[0]
    job.purposes = dict.fromkeys(passes("epochs"), "evaluation")
    (sentence,) = describe_passes([job])
    assert sentence.startswith("In each of 3 evaluation passes")


@pytest.mark.parametrize(
    ("one_process", "why"),
    [
        ("sh -c 'exit 3'", "The run in one process failed with exit code 3"),
        ("true", "The run in one process did not evaluate"),
        (None, "--one-process CMD"),
    ],
)
def test_a_rerun_that_is_of_no_use_judges_nothing(meters, one_process, why, tmp_path):
    findings = meters.again(["touch", str(tmp_path / "last")], one_process).findings.values()
    assert {(one.status, why in one.reason) for one in findings} == {("skipped", True)}
    assert (tmp_path / "last").exists() == bool(one_process)


def test_a_signal_during_a_rerun_warns_of_the_files(meters, capfd):
    with pytest.raises(KeyboardInterrupt):
        meters.again(["echo", "last"], f"sh -c 'kill -TERM {os.getpid()}; exec sleep 600'")
    output = capfd.readouterr()
    assert "files may be those of a rerun" in output.err
    assert "run it again: echo last" in output.err
    assert not output.out


def test_so_does_a_last_run_that_fails(meters):
    (note,) = meters.again(["false"], "true").notes
    assert "files may be those of a rerun" in note


@pytest.mark.parametrize("one_process", ["", "python 'eval.py", "./no-such-program"])
def test_a_bad_one_process_command_is_refused_at_once(one_process):
    with pytest.raises(UsageError, match=r"--one-process.*Give a command"):
        Reruns(["true"], one_process)
