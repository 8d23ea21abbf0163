"""Each planted fault passes the mildest check that it can, and the scenario that is meant for it flags it."""

import re
from pathlib import Path

import pytest

import metricbench as mb
from metricbench.verification.scenarios import NAMES

# metric, implementation, scenario, world size, status, words of the reason, whether it is distributed
FAULTS = [
    ("mse", "never-merges", "even", 2, "wrong", "rank 0, the relative error", True),
    ("mse", "rank-zero-only", "even", 2, "wrong", "rank 1, the relative error", True),
    ("mse", "stray-collective", "even", 2, "hang", "a collective was left unfinished", True),
    ("mse", "subtracts-in-place", "even", 1, "wrong", "changed the caller's tensor, argument 1", False),
    ("mse", "returns-vector", "even", 1, "wrong", "shape is (1,), but should be ()", False),
    ("mse", "returns-nothing", "even", 1, "wrong", "compute() gave None", False),
    ("mse", "exits", "even", 1, "crash", "exited with code 0 in update()", False),
    ("mse", "needs-group", "no-group", 1, "error", "has not been initialized", False),
    ("confusion_matrix", "returns-its-state-alone", "no-group", 1, "wrong", "not a copy", False),
    ("mse", "ignores-group", "subgroup", 2, "wrong", "relative error", True),
    ("manhattan_distance", "merges-in-place", "compute-twice", 2, "wrong", "relative error is 1,", True),
    ("mse", "caches-for-ever", "update-after-compute", 1, "wrong", "relative error", False),
    ("confusion_matrix", "returns-its-state", "update-after-compute", 1, "wrong", "not a copy", False),
    ("mse", "resets-half", "reset", 1, "wrong", "relative error", False),
    ("mse", "state-on-class", "two-instances", 1, "wrong", "relative error", False),
    ("accuracy", "remembers-first-width", "back-to-back", 1, "wrong", "relative error", False),
    ("roc_auc", "ties-lose", "ties", 1, "wrong", "relative error", False),
    ("accuracy", "any-maximum-wins", "ties", 1, "wrong", "relative error", False),
    ("recall", "counts-absent-classes", "absent-class", 1, "wrong", "is 0.25, above", False),
    ("mse", "mean-of-ranks", "uneven-rows", 2, "wrong", "relative error", True),
    ("mse", "mean-of-batches", "uneven-rows", 1, "wrong", "relative error", False),
    ("roc_auc", "unpadded-gather", "uneven-rows", 2, "crash", "SIGABRT in compute()", True),
    ("mse", "merges-every-update", "uneven-batches", 2, "hang", "all_reduce in update()", True),
    ("accuracy", "squeezes", "single-row", 1, "error", "IndexError", False),
    ("confusion_matrix", "sized-by-labels", "sorted-rows", 1, "wrong", "must be exactly", False),
    ("rmse", "root-of-logarithm", "perfect", 1, "wrong", "relative error", False),
    ("inception_score", "logarithm-of-zero", "zeros", 1, "wrong", "is nan, but", False),
    ("worst_examples", "starts-from-zeros", "negative", 1, "wrong", "loss", False),
    ("r2", "raw-moments", "offset", 1, "wrong", "relative error", False),
    ("mean_normalized_bias", "epsilon-in-denominator", "tiny-scale", 1, "wrong", "relative error", False),
    ("accuracy", "finite-sentinel", "large-scale", 1, "wrong", "relative error", False),
    ("mse", "hides-nan", "nan", 1, "wrong", "nan was expected", False),
    ("mse", "hides-negative-nan", "nan", 1, "wrong", "nan was expected", False),
    ("mse", "sums-in-input-type", "float16", 1, "wrong", "is inf, but", False),
    ("mse", "state-in-input-type", "bfloat16", 1, "wrong", "relative error", False),
    ("mse", "assumes-float32", "float64", 1, "error", "RuntimeError", False),
    ("roc_auc", "keeps-the-buffer", "reused-buffer", 1, "error", "ZeroDivisionError", False),
    ("mse", "ignores-strides", "strided", 1, "wrong", "relative error", False),
    ("mse", "keeps-the-graph", "requires-grad", 1, "wrong", "autograd graph", False),
    ("mse", "inference-tensor-as-state", "inference-mode", 1, "error", "inference tensor", False),
    ("confusion_matrix", "counts-by-product", "autocast", 1, "wrong", "must be exactly", False),
    ("accuracy", "two-columns-are-binary", "two-classes", 1, "wrong", "relative error", False),
    ("accuracy", "class-in-byte", "many-classes", 1, "wrong", "relative error", False),
    ("mse", "drops-the-tail", "odd-sizes", 1, "wrong", "relative error", False),
    ("accuracy", "counts-in-short", "large-batch", 1, "wrong", "relative error", False),
    ("roc_auc", "keeps-window", "many-batches", 1, "wrong", "relative error", False),
    ("accuracy", "counts-in-float32", "long-stream", 1, "wrong", "relative error", False),
    ("recall", "misses-in-float32", "long-stream", 1, "wrong", "relative error", False),
    ("mse", "leaves-early", "empty-rank", 2, "hang", "rank 1 had returned", True),
    ("mse", "refuses-alone", "empty-rank", 2, "error", "rank 1 raised Unsupported and rank 0 did not", True),
    ("max_absolute_error", "maximum-of-nothing", "empty-batch", 1, "error", "RuntimeError", False),
    ("mse", "caches-on-each-rank", "one-rank-updates", 2, "hang", "rank 0 waited for all_reduce", True),
    ("mse", "drops-duplicates", "equal-shards", 3, "wrong", "relative error", True),
    ("mse", "averages-the-count", "uneven-rows", 2, "wrong", "relative error", True),
    ("mse", "averages-the-count", "uneven-rows", 3, "wrong", "relative error", True),
    ("mse", "merges-every-hundredth", "many-batches", 2, "hang", "rank 1 had returned", True),
    ("mse", "forward-forgets", "forward", 1, "wrong", "relative error", False),
    ("mse", "forward-gives-running-value", "forward", 2, "wrong", "the batch's value from forward()", False),
    ("mse", "forward-keeps-its-own-sums", "forward", 1, "wrong", "relative error", False),
    ("mse", "forward-sets-state-aside", "after-exception", 2, "wrong", "relative error", False),
    ("mse", "resets-on-bad-input", "after-exception", 1, "wrong", "relative error", False),
    ("mse", "compute-leaves-flag-set", "after-exception", 1, "error", "already computing", False),
    ("mse", "saves-half", "checkpoint", 2, "wrong", "is inf, but", False),
    ("mse", "copy-shares-update", "copied", 1, "wrong", "relative error", False),
    ("mse", "pickle-separates-view", "copied", 1, "wrong", "relative error", False),
    ("mse", "state-follows-cast", "cast", 1, "wrong", "relative error", False),
    ("mse", "drops-infinity", "infinite", 1, "wrong", "inf was expected", False),
    ("mse", "subtracts-integers", "integers", 1, "wrong", "relative error", False),
    ("mae", "widens-to-int16", "integers", 1, "wrong", "relative error", False),
    ("confusion_matrix", "cells-in-label-type", "integers", 1, "wrong", "must be exactly", False),
    ("mae", "reads-bools-as-bytes", "bools", 1, "wrong", "relative error", False),
    ("binary_accuracy", "ignores-true-bytes", "bools", 1, "wrong", "relative error", False),
    ("mse", "minus-one-is-padding", "sentinels", 1, "wrong", "relative error", False),
    ("accuracy", "always-ignores255", "sentinels", 1, "wrong", "relative error", False),
    ("top_k_accuracy", "softmax-before-top-k", "confident", 1, "wrong", "relative error", False),
    ("accuracy", "class-in-half", "many-classes", 1, "wrong", "relative error", False),
    ("accuracy", "class-in-short", "many-classes", 1, "wrong", "relative error", False),
    ("perplexity", "counts-padding", "ignored-labels", 1, "wrong", "relative error", False),
    ("recall", "averages-the-ignored-class", "ignored-labels", 1, "wrong", "relative error", False),
    ("perplexity", "mean-of-sequences", "shapes", 1, "wrong", "relative error", False),
    ("perplexity", "views-the-logits", "shapes", 1, "error", "view size is not compatible", False),
    ("wer", "skips-silence", "empty-rows", 2, "wrong", "relative error", False),
    ("wer", "splits-at-spaces", "white-space", 1, "wrong", "relative error", False),
    ("cer", "counts-utf16-units", "unicode", 1, "wrong", "relative error", False),
    ("wer", "distance-in-byte", "long-rows", 1, "wrong", "relative error", False),
    ("wer", "iterates-over-letters", "lone-row", 1, "wrong", "relative error", False),
    ("cer", "lengths-in-float32", "long-stream", 1, "wrong", "relative error", False),
    ("coco_map", "last-image-wins-ties", "ties", 1, "wrong", "map: the relative error", False),
    ("coco_map", "ignores-crowds", "crowds", 1, "wrong", "relative error", False),
    ("coco_map", "ignores-areas", "given-areas", 1, "wrong", "map_small: the relative error", False),
    ("coco_map", "hundred-for-all-classes", "long-rows", 1, "wrong", "relative error", False),
    ("coco_map", "skips-images-without-boxes", "empty-rows", 1, "wrong", "relative error", False),
    ("mse", "resets-half", "random", 1, "wrong", "relative error", False),
]


@pytest.mark.parametrize("fault", FAULTS, ids=[f"{fault[1]}-{fault[2]}" for fault in FAULTS])
def test_a_planted_fault_is_flagged(verify, fault):
    metric, impl, scenario, world_size, status, words, distributed = fault
    records = verify(metric, impl, ["even", scenario], [world_size])
    verdicts = {verdict.scenario: verdict for verdict in records.verdicts}
    assert {name: one.status for name, one in verdicts.items()} == {"even": "pass", scenario: status}
    assert words in verdicts[scenario].reason
    assert verdicts[scenario].distributed is distributed
    compile(records.files[verdicts[scenario].reproducer], "reproducer", "exec")


def test_every_scenario_has_a_fault_that_it_catches():
    """The others have their faults in tests/own_batches and in test_gpu_faults.py."""
    assert {fault[2] for fault in FAULTS} == set(NAMES) - {
        "rebatched",
        "nccl-rules",
        "busy-device",
    }


@pytest.mark.parametrize(
    ("impl", "words"),
    [
        ("seeds-torch", "update() changed torch.initial_seed()"),
        ("rewinds-torch", "update() reseeds torch's"),
        ("seeds-numpy", "update() reseeds NumPy's"),
        ("seeds-python", "update() reseeds Python's"),
        ("stops-autograd", "torch.is_grad_enabled() from True to False"),
        ("sets-dtype", "torch.get_default_dtype() from torch.float32 to torch.float64"),
        ("sets-threads", "torch.get_num_threads() from 1 to 2"),
        ("sets-precision", "the precision of float32 products"),
        ("hides-warnings", "np.geterr()"),
        ("seeds-in-compute", "compute() changed torch.initial_seed()"),
        ("seeds-in-reset", "reset() reseeds Python's"),
        ("sets-dtype-when-built", "the constructor changed torch.get_default_dtype()"),
    ],
)
def test_harm_to_the_caller_is_flagged(verify, impl, words):
    [verdict] = verify("mse", impl, ["reset"], [1]).verdicts
    assert verdict.status == "wrong"
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("impl", "scenario", "world_size", "sound"),
    [
        ("forward-gives-running-value", "forward", 1, "forward-returns-nothing"),
        ("forward-forgets", "forward", 2, "module"),
        ("forward-sets-state-aside", "after-exception", 1, "module"),
        ("resets-on-bad-input", "after-exception", 1, "module"),
        ("saves-half", "checkpoint", 1, "module"),
        ("pickle-separates-view", "copied", 1, "module"),
        ("state-follows-cast", "cast", 1, "all-reduce"),
        ("drops-infinity", "infinite", 1, "module"),
        ("subtracts-integers", "integers", 1, "module"),
        ("squares-the-bytes", "bools", 1, "module"),
        ("hides-negative-nan", "nan", 1, "module"),
        ("seeds-numpy", "even", 1, "module"),
        ("sets-dtype-when-built", "even", 1, "module"),
    ],
)
def test_its_reproducer_fails_until_the_fault_is_mended(
    verify, run_script, impl, scenario, world_size, sound
):
    records = verify("mse", impl, [scenario], [world_size], shrink=0.5)
    text = records.files[records.verdicts[0].reproducer].decode()
    code, output = run_script(text)
    assert (code[:6], "Traceback" in output) == ("FAILED", False), output
    plugins = Path(__file__).parent / ("sound.py" if sound == "all-reduce" else "planted/objects.py")
    code, output = run_script(
        re.sub(rf"'{impl}'\), plugin=.*\)", f"{sound!r}), plugin={str(plugins)!r})", text)
    )
    assert code is None, output


def test_a_few_scenarios_run_at_five_ranks_unless_the_world_sizes_are_chosen(in_tmp_path):
    plugin = Path(__file__).parent / "planted/merging.py"
    chosen = {"plugins": plugin, "impls": "four-ranks-at-most", "scenarios": ["even", "reset"], "quiet": True}
    verdicts = mb.verify(**chosen).verdicts
    assert verdicts.query("world_size > 3")[["scenario", "world_size", "status"]].values.tolist() == [
        ["even", 5, "wrong"]
    ]
    assert set(verdicts.query("world_size <= 3").status) == {"pass"}
    assert mb.verify(**chosen, world_sizes=1).verdicts.world_size.tolist() == [1, 1]
