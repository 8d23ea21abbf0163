"""`mb.verify_metric`, from its arguments to its errors."""

import itertools
import threading

import numpy as np
import pytest
import torch
import torchmetrics
from ignite.metrics import ROC_AUC, MeanSquaredError

import metricbench as mb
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


class Wordless(Local):
    def compute(self):
        return {"best": "cat"}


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
        (dict, PAIRS, {}, "cannot be built: TypeError.*lacks reset, compute"),
        (
            torchmetrics.classification.MulticlassCohenKappa,
            PAIRS,
            {},
            "cannot be built: it needs num_classes",
        ),
        ("accuracy", PAIRS, {}, "the metric is a str"),
        (Wordless, PAIRS, {}, "has no numbers in it"),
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
