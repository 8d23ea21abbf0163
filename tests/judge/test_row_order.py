"""Tied scores in different images make `coco_map` depend on their order, which ranks change."""

from itertools import chain

import numpy as np
import pytest

from metricbench.catalog import DEFINITIONS
from metricbench.inputs.batch import Rows
from metricbench.inputs.tensors import to_numpy, to_tensors
from metricbench.judge.evaluation import Evaluation, Judge
from metricbench.judge.one_process import OneProcess
from metricbench.judge.reference import Reference
from metricbench.judge.row_order import in_turns
from tests.catalog.detections import as_columns, by_pycocotools, one_box

COCO_MAP = DEFINITIONS["coco_map"]
RANKS = [["xxo", "xxo"], ["oxx", "xoo"]]
"""Each rank's batches of images, all with one score. An "o" is a hit, and an "x" a miss."""
USUAL = {"by rank": "xxoxxooxxxoo", "batches in turns": "xxooxxxxoxoo", "rows in turns": "xoxxoxxxxooo"}


def images(text):
    return as_columns([one_box(0.5, hit=letter == "o") for letter in text])


class Images:
    def __init__(self, *_):
        self.batches = []

    def update(self, *batch):
        self.batches.append(to_numpy(batch))

    def compute(self):
        columns = tuple(list(chain(*column)) for column in zip(*self.batches, strict=True))
        return COCO_MAP.expect(columns, {}, "float32").value


JUDGES = {
    "reference": lambda: Judge(None, Reference(COCO_MAP)),
    "both": lambda: Judge(OneProcess(Images), Reference(COCO_MAP)),
    "one process": lambda: Judge(OneProcess(Images)),
}


def judged(value, judge="reference", ranks=RANKS):
    shards = [[Rows.of(to_tensors(images(one), "float32", "cpu")) for one in rank] for rank in ranks]
    value = {key: np.asarray(one) for key, one in value.items()}
    return JUDGES[judge]().evaluate(Evaluation(in_turns(dict(enumerate(shards))), {0: value}))


def value_of(text):
    return by_pycocotools(*images(text))


def test_the_usual_orders_differ():
    assert len({round(value_of(order)["map"], 3) for order in USUAL.values()}) == 3


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("order", USUAL)
def test_each_usual_way_to_merge_passes(order, judge):
    assert judged(value_of(USUAL[order]), judge).status == "pass"


@pytest.mark.parametrize("judge", ["reference", "both"])
def test_another_order_neither_passes_nor_fails(judge):
    finding = judged(value_of("oxxxooxxoxxo"), judge)
    assert finding.status == "skipped"
    assert "order in which the ranks" in finding.reason


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("change", [{"map": 0.51}, {"map_50": 0.1}, {"mar_1": 0.417}, {"map": np.nan}])
def test_what_no_order_gives_is_wrong(change, judge):
    assert judged(value_of(USUAL["by rank"]) | change, judge).status == "wrong"


@pytest.mark.parametrize("ranks", [[["xxo", "oox"]], [["xxo", "oox"], [""]]])
def test_the_rows_of_one_rank_have_one_right_value(ranks):
    assert judged(value_of("xxooox"), ranks=ranks).status == "pass"
    assert judged(value_of("ooxxxo"), ranks=ranks).status == "wrong"
