"""Maps and sequences in timed cases: drawn, made by a model, and saved."""

import numpy as np
import pytest
import torch

import metricbench as mb
from metricbench.report.data import ReportData
from metricbench.store import MetricSpec
from metricbench.workloads import saved
from metricbench.workloads.opening import open_workload
from metricbench.workloads.specs import varied
from tests.records import make_case
from tests.timing.cases import live_case, verify_alone

CPU = torch.device("cpu")


def with_params(case, **params):
    return case.model_copy(update={"metric": MetricSpec(name=case.metric.name, label="it", params=params)})


def verdicts_of(launcher, cases):
    verdicts = verify_alone(launcher, cases, cases[0].contenders[0]).verdicts
    assert [(one.status, one.reason) for one in verdicts] == [("pass", "")] * len(cases)
    return verdicts


def test_the_loops_give_values_that_would_show_a_fault(launcher):
    sizes = {"batch_size": 2, "batches": 2, "padding": True}
    maps = {"shape": "32x48", **sizes}
    cases = [
        with_params(
            live_case("segmentation-loop", "cpu-tensor", metric=name, **maps, **more), ignore_index=255
        )
        for name, more in (
            ("iou", {"num_classes": 5}),
            ("calibration_error", {"num_classes": 5}),
            ("binary_f1", {}),
        )
    ] + [
        live_case("language-loop", "cpu-tensor", metric=name, num_classes=500, shape="24", **sizes)
        for name in ("token_accuracy", "perplexity")
    ]
    *shares, perplexity = verdicts = verdicts_of(launcher, cases)
    assert all(0.05 < one.expected < 0.95 for one in shares)
    assert 2 < perplexity.expected < 500
    assert all(one.padding_error > 0 for one in verdicts)


def test_the_language_loop_hands_over_shifted_views_with_padding():
    case = live_case(
        "language-loop", "cpu-tensor", metric="perplexity", num_classes=50, shape="24", world_size=1
    )
    logits, labels = next(iter(open_workload(case, CPU).stream()))
    assert (logits.shape, labels.shape) == ((8, 24, 50), (8, 24))
    assert not logits.is_contiguous()
    assert (labels[:, -1] == -100).any()


def test_a_run_names_the_shapes_that_it_timed(in_tmp_path):
    (in_tmp_path / "maps.toml").write_text("""
        metrics = [{ name = "iou", ignore_index = 255 }, "perplexity", "multilabel_f1"]
        impls = ["cpu-tensor", "module"]
        axes = { world_size = 1, batch_size = 2, num_classes = 5, shape = "6 × 4", forward = true }
        timing = { launches = 1, rounds = 1, batches = 2 }
        verify.scenarios = []
        profile.enabled = false
    """)
    run = mb.run("maps.toml", quiet=True, device="cpu")
    titles = ReportData(run).titles.values()
    assert [title.split(", ")[3] for title in titles] == [
        f"2 identical batches of {shape}" for shape in ("2×5×6×4", "2×6×4×5", "2×5")
    ]
    assert {(one.contender, one.status, one.reason) for one in run.records.verdicts} == {
        ("module", "pass", ""),
        ("cpu-tensor", "skipped", "has no forward()"),
    }


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        ("shape = [512, 1024]", r'Write "512x1024" for one shape, or \["512", "1024"\] for several'),
        ('shape = "0x4"', "must be one to four sizes"),
        ('workload = "segmentation-loop", shape = 64', 'takes a shape such as "64x64"'),
        ('workload = "segmentation-loop", model = "gpt2"', "runs small or resnet18, and not gpt2"),
    ],
)
def test_bad_axes_are_refused(in_tmp_path, axes, words):
    (in_tmp_path / "bad.toml").write_text(f'metrics = "iou"\naxes = {{ {axes} }}')
    with pytest.raises(mb.UsageError, match=words):
        mb.run("bad.toml", quiet=True)


def test_only_a_large_batch_is_made_smaller_for_the_check_on_distinct_ones():
    small, large = (
        make_case("perplexity", [], batch_size=1, num_classes=50_000, shape=t) for t in ("512", "10752")
    )
    assert [(varied(one).shape, varied(one).distinct_batches) for one in (small, large)] == [
        ("512", 3),
        ("672", 3),
    ]


def sequences():
    generator = torch.Generator().manual_seed(0)
    logits = [torch.randn(rows, length, 6, generator=generator) for rows, length in ((3, 5), (2, 9), (2, 1))]
    labels = [torch.randint(6, one.shape[:2], generator=generator) for one in logits]
    labels[1][:, 6:] = -100
    return logits, labels


@pytest.mark.parametrize(
    "arranged",
    [
        lambda logits, labels: {"logits": logits, "labels": labels},
        lambda logits, labels: (logits, labels),
        lambda *columns: list(zip(*columns, strict=True)),
        lambda *columns: [{"logits": one, "labels": other} for one, other in zip(*columns, strict=True)],
    ],
)
def test_saved_batches_may_differ_in_length(launcher, tmp_path, arranged):
    logits, labels = sequences()
    torch.save(arranged(logits, labels), path := tmp_path / "saved.pt")
    fields = {"workload": "predictions", "predictions": str(path), "batch_size": 2, "padding": True}
    (verdict,) = verdicts_of(launcher, [make_case("perplexity", ["cpu-tensor"], num_classes=6, **fields)])
    rows, targets = (torch.cat([one.flatten(0, 1) for one in column]) for column in (logits, labels))
    assert verdict.unpadded == pytest.approx(float(torch.nn.functional.cross_entropy(rows, targets).exp()))


def test_saved_maps_may_be_scores_or_labels_and_images_stay_bytes(tmp_path):
    predicted = np.random.default_rng(0).integers(4, size=(3, 5, 6), dtype=np.uint8)
    target = np.where(predicted == 3, 255, predicted)[:, None]
    scores = np.moveaxis(np.eye(4)[predicted], -1, 1)
    np.savez(path := tmp_path / "saved.npz", preds=scores, target=target)
    with pytest.raises(
        mb.UsageError, match=r"target\[0, 0, 2\] is 255, .* set the metric's ignore_index to it"
    ):
        saved.read(path, "classification", {})
    for kind, preds, labels in (
        ("classification", scores, target),
        ("classification", predicted, target[:, 0]),
        ("class-probabilities", scores, target),
    ):
        np.savez(path, preds=preds, target=labels)
        first, second = saved.read(path, kind, {"ignore_index": 255})
        assert np.array_equal(first[:], scores)
        assert np.array_equal(second, target[:, 0])
    np.savez(path, preds=predicted, target=predicted)
    assert [one.dtype for one in saved.read(path, "images", {})] == [np.uint8] * 2
