"""`mb.verify_metric`, from its arguments to its errors."""

import itertools
import threading

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torchmetrics
from ignite.metrics import ROC_AUC, MeanSquaredError

import metricbench as mb
from metricbench.plugins.built_early import find_notes
from metricbench.plugins.registry import REGISTRY

pytestmark = pytest.mark.usefixtures("in_tmp_path")

PAIRS = [(torch.arange(4.0) * n, torch.ones(4)) for n in (1, 2, 3)]


def verify(metric, batches=PAIRS, **options):
    return mb.verify_metric(
        metric, batches, **{"scenarios": "even", "world_sizes": 2, "quiet": True} | options
    )


class Local:
    """Never merges its ranks."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.total = 0.0

    def update(self, preds, target):
        self.total += float((preds - target).abs().sum())

    def compute(self):
        return self.total


def test_a_class_of_this_module_fails_with_a_script_that_holds_it(run_script):
    run = verify(Local)
    [verdict] = run.records.verdicts
    assert (run.ok, verdict.metric, verdict.status, verdict.oracle) == (
        False,
        "Local",
        "wrong",
        "one-process",
    )
    code, output = run_script((run.path / verdict.reproducer).read_text())
    assert (code[:6], "got" in output) == ("FAILED", True), output
    assert not REGISTRY.batches


def test_an_instance_is_copied_without_its_rows_and_every_output_says_what_it_was_compared_with(capsys):
    metric = torchmetrics.MeanAbsoluteError()
    metric.update(*PAIRS[0])
    run = verify(
        metric,
        iter(PAIRS),
        scenarios=["even", "one-rank-updates"],
        allow_failures="one-rank-updates",
        quiet=False,
    )
    assert (run.ok, run.verdicts.status.tolist(), metric.total) == (True, ["pass", "hang"], 4)
    assert set(run.verdicts.oracle) == {"one-process"}
    page, summary = (
        next((run.path / "report").rglob(name)).read_text() for name in ("index.html", "summary.md")
    )
    for text in (capsys.readouterr().out, page, summary):
        assert "That shows consistency" in " ".join(text.split())
        assert "against the reference" not in text


def test_ignite_takes_keywords_and_its_base_class_is_blamed_for_uneven_rows():
    assert verify(
        lambda ctx: MeanSquaredError(device=ctx.device), [{"y_pred": p, "y": t} for p, t in PAIRS]
    ).ok
    batches = [(torch.rand(6), torch.arange(6) % 2) for _ in range(4)]
    [verdict] = verify(ROC_AUC, batches, scenarios="uneven-rows").records.verdicts
    assert (verdict.failed, verdict.inherited) == (True, "ignite.metrics.EpochMetric")


@pytest.mark.parametrize(("widen", "status"), [(torch.Tensor.double, "pass"), (torch.Tensor.clone, "wrong")])
def test_integers_reach_a_reference_as_int64(widen, status):
    class Psnr(Local):
        def update(self, preds, target):
            self.total = float((widen(preds) - widen(target)).square().double().mean())

        def compute(self):
            return 10 * np.log10(255**2 / self.total)

    def psnr(preds, target):
        assert (preds.dtype, target.dtype) == (np.int64, np.int64)
        return 10 * np.log10(255**2 / ((preds - target) ** 2).mean())

    pixels = [tuple(torch.full((2, 1, 2, 2), value, dtype=torch.uint8) for value in (10, 30))]
    run = verify(Psnr, pixels, reference=psnr, world_sizes=1)
    [verdict] = run.records.verdicts
    assert (verdict.status, verdict.oracle) == (status, "reference")
    if status == "wrong":
        assert (round(verdict.expected, 2), round(verdict.rank_values[0], 2)) == (22.11, 26.55)
    assert "cannot show whether ranks are merged" in " ".join(run.manifest.notes)


@pytest.mark.parametrize(("tolerance", "status"), [(None, "wrong"), (1e-2, "pass")])
def test_a_tolerance_admits_an_approximation(tolerance, status):
    run = verify(
        Local, reference=lambda p, t: 1.001 * np.abs(p - t).sum(), tolerance=tolerance, world_sizes=1
    )
    assert (run.verdicts.status[0], run.verdicts.error[0]) == (status, pytest.approx(1e-3, rel=0.01))


def test_batches_on_which_an_unmerged_metric_would_be_right_give_no_pass():
    run = verify(Local, [(target, target) for _, target in PAIRS], world_sizes=[1, 2])
    assert (run.ok, list(run.verdicts.status)) == (False, ["skipped", "skipped"])
    assert all("Give batches that differ more" in reason for reason in run.verdicts.reason)


def summed(total):
    dist.all_reduce(total := torch.tensor(total))
    return float(total)


def count_ranks():
    return dist.get_world_size() if dist.is_initialized() else 1


class KeepsFlag(Local):
    def __init__(self):
        self.many = dist.is_initialized()
        super().__init__()

    def compute(self):
        return summed(self.total) if self.many else self.total


class KeepsFunction(Local):
    def __init__(self):
        super().__init__()
        if count_ranks() > 1:
            self.merge = summed
        else:
            self.merge = float

    def compute(self):
        return self.merge(self.total)


class Job:
    def __init__(self, title):
        self.title, self.calls = title, 1
        self.peers = None
        self.me, self.size = 0, count_ranks()
        if self.size > 1:
            self.me = dist.get_rank()
            self.peers = dist.group.WORLD


class KeepsJob(Local):
    def __init__(self, title):
        super().__init__()
        self.parts = {"job": Job(title)}

    def compute(self):
        job = self.parts["job"]
        totals = torch.zeros(job.size)
        totals[job.me] = self.total
        if job.peers is not None:
            dist.all_reduce(totals, group=job.peers)
        return float(totals.sum()) * job.calls


class IsTold(Local):
    def __init__(self, world_size):
        super().__init__()
        self.n = world_size

    def compute(self):
        return summed(self.total) if self.n > 1 else self.total


class NotesAndNeverMerges(KeepsFlag):
    compute = Local.compute


class SwitchedOff(KeepsFlag):
    def __init__(self):
        self.reset()
        self.many = self.distributed = False


class NotesAndAsksAgain(KeepsFlag):
    def compute(self):
        return summed(self.total) if dist.is_initialized() else self.total


@pytest.mark.parametrize(
    ("metric", "paths"),
    [
        (KeepsFlag(), ["metric.many"]),
        (KeepsFunction(), ["metric.merge"]),
        (KeepsJob("a"), [f"metric.parts['job'].{name}" for name in ("me", "peers", "size")]),
        ({"inner": IsTold(1)}, ["metric['inner'].n"]),
        (SwitchedOff(), []),
        (torchmetrics.MeanAbsoluteError(sync_on_compute=False), []),
        (torchmetrics.MetricCollection([torchmetrics.MeanSquaredError(), torchmetrics.R2Score()]), []),
        (MeanSquaredError(), []),
    ],
)
def test_only_what_a_constructor_took_from_the_process_group_is_a_note(metric, paths):
    assert [note.path for note in find_notes(metric)] == paths


@pytest.mark.parametrize("metric", [KeepsFlag(), KeepsFunction(), KeepsJob("a"), IsTold(1)])
def test_an_instance_that_noted_the_lack_of_a_group_is_a_usage_error(metric, in_tmp_path):
    with pytest.raises(mb.UsageError, match=r"built before there was a process group.*metric\..*its class"):
        verify(metric)
    assert not list(in_tmp_path.iterdir())


@pytest.mark.parametrize(
    ("metric", "status"),
    [(KeepsFlag, "pass"), (NotesAndAsksAgain(), "pass"), (NotesAndNeverMerges(), "wrong")],
)
def test_a_note_that_is_not_to_blame_changes_no_verdict(metric, status):
    assert verify(metric).verdicts.status.tolist() == [status]


class CountsBytes(Local):
    def update(self, mask):
        self.total += float(np.asarray(mask).view(np.uint8).sum())


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_a_users_bools_are_tried_with_a_true_byte_of_255_against_clean_ones(make, run_script):
    masks = [make(np.array(pixels, np.uint8).view(bool)) for pixels in ([255, 0, 255], [0, 255, 0])]
    run = verify(CountsBytes(), masks, scenarios=["even", "bools"], world_sizes=1)
    even, bools = run.records.verdicts
    assert (even.status, bools.status, bools.rank_values[0]) == ("pass", "wrong", 255 * bools.expected)
    assert "the byte 255" in bools.reason
    code, output = run_script((run.path / bools.reproducer).read_text())
    assert (code[:6], "got 255.0, expected 1.0" in output) == ("FAILED", True), output


class Unreadable(Local):
    def compute(self):
        return {"best": object()}


class Locked(Local):
    def __init__(self):
        self.lock = threading.Lock()


def broken():
    raise OSError("no weights")


@pytest.mark.parametrize(
    ("metric", "batches", "options", "cause"),
    [
        (Local, [], {}, "there are no batches"),
        (Local, torch.ones(3, 2), {}, "the batches are a Tensor"),
        (Local, [(torch.ones(0), torch.ones(0))], {}, "no rows"),
        (Local, [(torch.ones(2), [object()])], {}, r"batch 0\[1\]\[0\] is a object"),
        (Local, itertools.repeat(PAIRS[0]), {}, "over the limit of 1,000 batches"),
        (Local, [torch.empty(1).expand(1 << 40)], {}, "256 MiB"),
        (Local, [*PAIRS, (torch.ones(2), torch.ones(3))], {}, "refuses batch 3 in one process: RuntimeError"),
        (Locked(), PAIRS, {}, "cannot be sent to the ranks: cannot pickle"),
        (broken, PAIRS, {}, "cannot be built: OSError: no weights"),
        (dict, PAIRS, {}, r"cannot be built: TypeError.*lacks reset\(\), compute"),
        (
            torchmetrics.classification.MulticlassCohenKappa,
            PAIRS,
            {},
            "cannot be built: it needs num_classes",
        ),
        ("accuracy", PAIRS, {}, "the metric is a str"),
        (Unreadable, PAIRS, {}, "has no numbers or text in it"),
        (Local, PAIRS, {"tolerance": 5}, "tolerance is a relative error"),
        (Local, PAIRS, {"reference": 0.5}, "reference must be a function"),
        (Local, PAIRS, {"scenarios": "evn"}, 'Did you mean "even"'),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_run(metric, batches, options, cause, in_tmp_path):
    with pytest.raises(mb.UsageError, match=cause) as raised:
        verify(metric, batches, **options)
    assert "\n" not in str(raised.value)
    assert not list(in_tmp_path.iterdir())
