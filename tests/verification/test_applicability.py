"""Which scenario applies to which kind of input. One that would change nothing must give no verdict."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from metricbench.catalog import DEFINITIONS, define
from metricbench.inputs import INPUT_KINDS, InputKind
from metricbench.inputs.own import digest
from metricbench.inputs.saved import SavedColumn
from metricbench.verification.scenarios import NAMES, SCENARIOS, DrawnSource

ON_VALUES = """ties absent-class sorted-rows perfect zeros negative offset tiny-scale large-scale nan infinite
    integers sentinels confident ignored-labels"""
OF_SENTENCES = "sorted-rows perfect empty-rows white-space unicode long-rows"
OF_BOXES = (
    "ties absent-class sorted-rows perfect zeros negative integers empty-rows long-rows crowds given-areas"
)
OPTIONAL = {*f"{ON_VALUES} {OF_SENTENCES} two-classes many-classes long-stream shapes lone-row".split()}
ON_TENSORS = "float16 bfloat16 float64 reused-buffer strided requires-grad autocast busy-device bools"
OPTIONAL |= set(OF_BOXES.split())
ON_OWN_BATCHES = {"rebatched"}
CLASSES = "two-classes many-classes"
SCALES = "offset tiny-scale"
EXTREMES = "infinite integers sentinels"
DENSE = "sorted-rows perfect long-stream ignored-labels"
OF_SCORES = f"ties absent-class negative {SCALES} {EXTREMES} confident {CLASSES}"
BINARY = f"ties absent-class perfect zeros {SCALES} integers confident"
BY_CLASS = f"ties absent-class sorted-rows perfect zeros integers sentinels {CLASSES}"

# Those of the optional scenarios that apply. All others apply to every metric.
CATALOGUED = {
    "f1": f"""ties absent-class sorted-rows perfect negative {SCALES} large-scale {EXTREMES} confident
        {CLASSES} long-stream ignored-labels""",
    **dict.fromkeys(("iou", "perplexity"), f"{DENSE} {OF_SCORES} large-scale shapes"),
    "calibration_error": f"{DENSE} {CLASSES} ties zeros integers sentinels",
    "binary_f1": f"{BINARY} long-stream ignored-labels",
    "multilabel_f1": f"{BINARY} {CLASSES} long-stream ignored-labels",
    "psnr": "sorted-rows perfect zeros tiny-scale nan infinite integers long-stream shapes",
    "roc_auc": f"{BINARY} nan infinite",
    "multiclass_roc_auc": f"{BY_CLASS} nan infinite ignored-labels",
    "multilabel_roc_auc": f"{BINARY} {CLASSES} nan infinite ignored-labels",
    "ssim": "sorted-rows perfect zeros offset tiny-scale nan infinite integers shapes",
    "mse": f"sorted-rows perfect zeros negative {SCALES} large-scale nan {EXTREMES} long-stream",
    "max_absolute_error": f"sorted-rows perfect zeros negative {SCALES} large-scale {EXTREMES} long-stream",
    "fractional_bias": f"sorted-rows perfect {SCALES} large-scale nan infinite integers long-stream",
    "mean": f"zeros negative {SCALES} large-scale {EXTREMES} long-stream",
    "inception_score": f"zeros {CLASSES} long-stream",
    "worst_examples": f"ties sorted-rows negative {SCALES} large-scale infinite sentinels",
    "wer": f"{OF_SENTENCES} long-stream lone-row",
}
CUSTOM = {
    "classification": f"""ties absent-class sorted-rows perfect negative {SCALES} {EXTREMES} confident
        {CLASSES}""",
    "ranking": f"ties absent-class perfect zeros {SCALES} integers confident",
    "class-ranking": BY_CLASS,
    "label-ranking": f"{BINARY} {CLASSES}",
    "class-probabilities": f"ties sorted-rows perfect zeros integers sentinels {CLASSES}",
    "tokens": f"{OF_SCORES} sorted-rows perfect shapes",
    "binary": BINARY,
    "multilabel": f"{BINARY} {CLASSES}",
    "images": "sorted-rows zeros tiny-scale infinite integers shapes",
    "whole-images": "sorted-rows zeros offset tiny-scale infinite integers shapes",
    "regression": f"ties sorted-rows negative {SCALES} {EXTREMES}",
    "weighted": f"zeros negative {SCALES} {EXTREMES}",
    "probabilities": f"zeros {CLASSES}",
    "examples": f"ties sorted-rows negative {SCALES} infinite sentinels",
    "sentences": OF_SENTENCES,
    "detections": OF_BOXES,
}


def custom(kind, **promises):
    return define("custom", kind, lambda *columns: 0.0, {}, **promises)


def drawn(scenario, definition, world_size=2):
    return list(DrawnSource(definition, {}, 0, world_size).programs(SCENARIOS[scenario], world_size))


def applying(definition):
    return {name for name in NAMES if any(drawn(name, definition, size) for size in (1, 2))}


def expected(optional, kind=None):
    without_tensors = set(ON_TENSORS.split()) if kind == "sentences" else set()
    return set(NAMES) - OPTIONAL - ON_OWN_BATCHES - without_tensors | set(optional.split())


@pytest.mark.parametrize("metric", CATALOGUED)
def test_the_scenarios_of_a_catalogue_metric(metric):
    outside_its_domain = {"bools"} if metric == "fractional_bias" else set()
    definition = DEFINITIONS[metric]
    assert applying(definition) == expected(CATALOGUED[metric], definition.inputs) - outside_its_domain


@pytest.mark.parametrize("kind", INPUT_KINDS)
def test_the_scenarios_of_a_users_metric(kind):
    assert applying(custom(kind)) == expected(CUSTOM[kind], kind)


def test_a_kind_without_perturbations_gets_no_scenario_on_values(monkeypatch):
    class Lengths(InputKind):
        name, columns = "lengths", ("length",)
        validate = readout = None

        def draw(self, rng, rows, params, tilt=0):
            return (rng.integers(1, 100, rows),)

        draw_shard = draw

    monkeypatch.setitem(INPUT_KINDS, "lengths", Lengths())
    definition = replace(DEFINITIONS["mean"], inputs="lengths")
    assert applying(definition) == expected("") - {"bools"}


@pytest.mark.parametrize("kind", INPUT_KINDS.values(), ids=INPUT_KINDS)
def test_every_perturbation_changes_the_rows(kind):
    for name, changes in (*kind.perturbations().items(), *kind.for_custom_metrics().items()):
        for change in changes:
            plain = kind.draw_shard(np.random.default_rng(0), 16, {"num_classes": 4}, 0.5)
            changed = change(*deepcopy(plain))
            assert list(map(np.shape, changed)) == list(map(np.shape, plain)), name
            assert digest(changed) != digest(plain), name


@pytest.mark.parametrize(
    "kind",
    [one for one in INPUT_KINDS.values() if one.saved_forms and not one.saved_as_text],
    ids=lambda one: one.name,
)
def test_every_scenario_gives_valid_inputs_of_its_kind(kind):
    """Ranking scores stay between 0 and 1 and labels stay labels, in `long-stream` too."""
    for scenario in set(NAMES) - {"infinite"}:  # A saved file may hold no infinity.
        for program in drawn(scenario, custom(kind.name, fixed_size=True)):
            for update in filter(lambda update: len(update.rows), program.updates):
                columns = [SavedColumn(scenario, column) for column in update.rows.listed()]
                assert len(kind.validate(columns, update.params)) == len(kind.columns)
