"""Which CUDA entry takes which layout, and the cases that only one of those entries has."""

import pytest
import torch

from metricbench.impls.kernels import plans
from metricbench.impls.kernels.structs import BatchStruct

from . import replay
from .backends import COMMANDS, GPU, Backend
from .batches import FLOATS, as_map, awkward_scores, channels_last, cropped, params_of
from .cuda_cases import OF_MAPS, OF_SCORES, OF_TOKENS, images, maps, scores, tokens

BF16 = torch.bfloat16


@pytest.fixture(params=["emulator-address", "emulator-thread", GPU])
def backend(request, monkeypatch, program_for):
    name = request.param
    return Backend(name, monkeypatch, program_for(name) if name in COMMANDS else None)


@pytest.fixture
def check(backend, monkeypatch):
    """Holds a case to NumPy, and returns the template that took it."""
    plan, chosen = plans.plan, []
    monkeypatch.setattr(plans, "plan", lambda *given: chosen.append(plan(*given)) or chosen[-1])

    def run(metric, batch, params, view=lambda one: one):
        backend.check(metric, [view(one) for one in batch], **params)
        return chosen[-1].entry.partition("<")[0]

    return run


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ties_nans_and_infinities_follow_argmax_in_packs_of_pixels(check, dtype):
    for metric in ("iou", "top_k_accuracy"):
        for classes in (2, 19):
            batch = [as_map(one, 2, 5, 16) for one in awkward_scores(160, classes, dtype)]
            assert check(metric, batch, params_of(metric, classes)) == "count_planes"


@pytest.mark.parametrize("metric", OF_MAPS)
def test_maps_are_loaded_in_packs_wherever_every_line_is_aligned(check, metric):
    case = _, (preds, target), params = maps(metric, 3, 19, 3, 48, dtype=BF16, labels=torch.uint8)
    assert check(*case) == check(*case, lambda one: one[..., 1:, 8:40]) == "count_planes"
    assert check(*case, lambda one: one[..., 4:44]) == check(*case, lambda one: one[..., :44]) == "count_rows"
    assert check(metric, (preds, cropped(target)), params) == "count_rows"
    assert check(metric, (channels_last(preds), target), params) == "count_short_rows"


@pytest.mark.parametrize("labels", [torch.int64, torch.int32, torch.uint8], ids=str)
def test_bad_labels_among_packs_of_pixels_are_counted(backend, labels):
    _, (preds, target), params = maps("iou", 2, 3, 16, labels=labels)
    target[0, :3] = torch.tensor([3, 254, 2**32 + 1 if labels == torch.int64 else 128])
    made = backend.create("iou", **params)
    made.update(backend.place(preds), backend.place(target))
    kept = (target != 255).sum()
    assert (made.state["bad_labels"], made.state["rows"], made.state["actual"].sum()) == (3, kept, kept - 3)


@pytest.mark.parametrize("classes", [7, 70], ids=["in shared memory", "in the state"])
def test_runs_of_one_class_are_counted_in_full(check, classes):
    metric, (preds, target), params = maps("confusion_matrix", 1, classes, 5, 1, dtype=BF16)
    batch = preds.repeat(1, 1, 1, 200), target.repeat(1, 1, 200)
    assert check(metric, batch, params) == "count_planes"


@pytest.mark.parametrize("metric", [*OF_SCORES, "psnr"])
def test_values_are_loaded_in_packs_wherever_every_line_is_aligned(check, metric):
    case = images(5, 80) if metric == "psnr" else scores(metric, 5, 80, dtype=BF16, labels=torch.uint8)
    for columns, is_packed in ((slice(16, 64), True), (slice(4, 52), False), (slice(0, 44), False)):
        _, batch, params = case
        if metric == "multilabel_f1":
            params = params | {"num_labels": columns.stop - columns.start}
        assert ("_any_" not in check(metric, [one[:, columns] for one in batch], params)) == is_packed


def test_a_pack_may_span_several_rows_of_labels(check):
    for labels in (2, 3, 9):
        case = scores("multilabel_f1", 301, labels, dtype=BF16, labels=torch.uint8)
        assert check(*case) == "count_packed_scores"


def test_a_float_label_next_to_an_ignore_index_that_no_float_holds_is_bad(backend):
    made = backend.create("binary_f1", ignore_index=2**24 + 1)
    made.update(backend.place(torch.ones(9)), backend.place(torch.full((9,), 2.0**24)))
    assert (made.state["rows"], made.state["bad_labels"]) == (9, 9)


def test_small_terms_after_a_large_one_are_not_lost(check):
    logits = torch.full((1, 200_001), -19.0)
    logits[0, 0] = 0
    assert check("perplexity", (logits, torch.tensor([0])), {}) == "count_rows"


@pytest.mark.parametrize("backend", ["emulator-address"], indirect=True)
@pytest.mark.parametrize("metric", OF_TOKENS)
def test_the_logits_of_an_ignored_token_are_not_read(check, monkeypatch, metric):
    _, (logits, target), params = tokens(metric, 2, 4, 301)
    regions_of, first = replay.regions_of, BatchStruct.first.offset

    def without_the_last_token(*given):
        regions = regions_of(*given)
        return regions | {first: regions[first] - logits[-1, -1].nbytes}

    monkeypatch.setattr(replay, "regions_of", without_the_last_token)
    target[-1, -1] = -100
    check(metric, (logits, target), params)
    target[-1, -1] = 0
    with pytest.raises(replay.KernelFault, match="buffer-overflow"):
        check(metric, (logits, target), params)


@pytest.mark.parametrize(
    ("copy_bytes", "rows_each", "copies"),
    [
        (240, 10**4, 8),
        (240, 130, 2),
        (240, 7, 1),
        (240, 6, 0),
        (240, 2**28, 0),
        (6000, 10**5, 2),
        (16400, 10**5, 0),
    ],
)
def test_a_block_keeps_as_many_histograms_as_fit_and_repay_clearing(copy_bytes, rows_each, copies):
    assert plans.histogram_copies(copy_bytes, 3 * rows_each, 3) == copies
