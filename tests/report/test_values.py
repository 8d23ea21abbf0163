"""The tables of values: who is grouped with whom, what is shown of a value, and where they appear."""

import csv
from io import StringIO
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from metricbench import store
from metricbench.analysis import agreement
from metricbench.judge.expectation import agree
from metricbench.report import page
from metricbench.report.data import ReportData
from metricbench.report.exports import csv as csv_export
from metricbench.report.exports import latex, markdown
from metricbench.report.tables import contents, predictions, values
from metricbench.store import Records, plain
from tests.records import make_manifest, verdict
from tests.report import runs

FIXTURES = Path(__file__).parents[1] / "fixtures"


def data_of(*cases):
    """Each case is a pair: its fields, and the fields of each contender's verdict."""
    made = [runs.case(impls=list(verdicts), **fields) for fields, verdicts in cases]
    records = Records()
    for case, (_, verdicts) in zip(made, cases, strict=True):
        records.verdicts += [
            verdict(name, case=case, oracle=case.oracle, **one) for name, one in verdicts.items()
        ]
    return ReportData(store.Run(Path(), make_manifest(made, kind="verify"), records))


def gave(value, expected=None, **fields):
    expected = value if expected is None else expected
    return {"rank_values": [plain(value)] * 2, "expected": plain(expected), **fields}


def wrong(value, expected, **fields):
    return gave(value, expected, status="wrong", first_rank=0, **fields)


def rivals(**named):
    """A case without a reference, whose contenders are marked as a run marks them."""
    marks = {name: [other for other in named if not agree(named[name], named[other], 2e-4)] for name in named}
    return {"oracle": "one-process"}, {name: gave(named[name], disagrees_with=marks[name]) for name in named}


def table_of(case):
    return values.of_case(data_of(case).rankings[0])


SSIM = {
    "mine": gave(0.93451, 0.934512),
    "torchmetrics": wrong(0.8391, 0.934512, other_definition='border="reflect"'),
    "local": wrong(0.8391, 0.934512) | {"rank_values": [0.8391, 0.7]},
    "ignite": wrong(0.83911, 0.934512, other_definition='border="reflect"'),
    "hangs": {"status": "hang"},
}


def test_those_that_miss_the_reference_alike_are_one_group():
    assert table_of(({}, SSIM)).texts() == [
        ["implementation", "group", "value", "remark"],
        ["the reference", "A", "0.934512", ""],
        ["mine", "A", "0.934510", "right"],
        ["torchmetrics", "B", "0.839100", 'another definition: border="reflect"'],
        ["ignite", "B", "0.839110", 'another definition: border="reflect"'],
        ["local", "C", "0.839100", "wrong on rank 0, and the ranks differ"],
    ]


def test_one_between_two_that_disagree_joins_only_one_of_them():
    assert table_of(rivals(low=1.0, middle=1.00011, high=1.000204)).texts()[1:] == [
        ["middle", "A", "1.00011"],
        ["high", "A", "1.00020"],
        ["low", "B", "1.00000"],
    ]
    assert table_of(rivals(low=1.0, middle=1.00009, high=1.00018, far=1.00027)).texts()[1:3] == [
        ["low", "A", "1.00000", ""],
        ["middle", "A", "1.00009", "also agrees with high"],
    ]


def test_every_two_in_a_group_agree():
    rng, grouped = np.random.default_rng(0), 0
    for _ in range(100):
        named = {f"c{index}": {"a": 1 + 3e-4 * rng.random(2), "n": rng.integers(2)} for index in range(6)}
        verdicts = data_of(rivals(**named)).run.records.verdicts
        for group in agreement.groups(verdicts):
            for one, other in combinations(group.members, 2):
                assert agree(named[one.contender], named[other.contender], 2e-4)
                grouped += 1
    assert grouped > 100


def test_what_was_not_compared_is_in_no_group_with_another():
    fields, verdicts = rivals(one=1.0, two=2.0)
    verdicts["other-batches"] = gave(3.0)
    verdicts["dice"] = gave(1.0) | {"expected": None, "random": True, "left_out": ["the value"]}
    verdicts["local"] = wrong(1.0, 1.5)
    assert [row[:2] + row[3:] for row in table_of((fields, verdicts)).texts()[1:]] == [
        ["one", "A", ""],
        ["two", "B", ""],
        ["other-batches", "C", ""],
        ["dice", "", "random, so it was not compared"],
        ["local", "", "wrong; one process gives 1.5"],
    ]


def test_a_value_is_shown_beside_the_reference_of_its_own_batches():
    table = table_of(({}, {"sound": gave(0.5), "drops": wrong(0.5, 0.25)}))
    assert [row[:3] for row in table.texts()[1:]] == [
        ["the reference", "A", "0.250000"],
        ["drops", "B", "0.500000"],
        ["the reference", "C", "0.500000"],
        ["sound", "C", "0.500000"],
    ]


LONG = "precision and recall by class, on the held-out rows: "


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        (np.nan, -np.inf, {"value": ["nan", "-inf"]}),
        (1e-9, 1.001e-9, {"value": ["1.00000e-09", "1.00100e-09"]}),
        (0.5, [0.5], {"value": ["0.500000", "absent"], "value[0]": ["absent", "0.500000"]}),
        (np.eye(3, dtype=int), np.diag([1, 1, 7]), {"value[2, 2]": ["1", "7"]}),
        (dict.fromkeys("abcd", 1), dict.fromkeys("abcd", 1) | {"c": 2}, {"value[c]": ["1", "2"]}),
        ("cat", "cat ", {"value": ["'cat'", "'cat '"]}),
        (f"{LONG}good", f"{LONG}poor", {"value": ["'…d-out rows: good'", "'…d-out rows: poor'"]}),
    ],
)
def test_the_part_that_differs_is_shown(first, second, shown):
    fields, verdicts = rivals(one=np.nan, two=0.0)
    verdicts = {"one": verdicts["one"] | gave(first), "two": verdicts["two"] | gave(second)}
    columns = zip(*table_of((fields, verdicts)).texts(), strict=True)
    assert {heading: cells for heading, *cells in list(columns)[2:]} == shown


def test_a_count_that_float32_has_rounded_gets_all_its_digits():
    table = table_of(({}, {"rounds": wrong(2.0**24, 2**24 + 1)}))
    assert [row[2] for row in table.texts()[1:]] == ["16777217", "1.6777216e+07"]


def test_large_arrays_that_look_alike_are_not_taken_to_agree():
    ones = np.ones((10, 10), int)
    verdicts = {
        name: wrong(ones, ones, error=1.0, elements={place: 2}, expected_elements={place: 1})
        for name, place in {"one": "[4, 4]", "two": "[5, 5]"}.items()
    }
    assert [row[:4] for row in table_of(({}, verdicts)).texts()] == [
        ["implementation", "group", "value[4, 4]", "value[5, 5]"],
        ["the reference", "A", "1", "1"],
        ["one", "B", "2", "not stored"],
        ["two", "C", "not stored", "2"],
    ]


def test_nothing_is_added_where_the_values_are_right():
    data = data_of(({}, {"a": gave(0.5), "changes-its-input": wrong(0.5, 0.5)}), rivals(a=1.0, b=1.0))
    assert values.for_summary(data) == []
    assert not any(name.startswith("values") for name in contents.named_tables(data))


def test_the_brief_summary_has_one_case_of_a_metric_and_the_verbose_one_all():
    run = data_of(({"world_size": 1}, SSIM), ({}, SSIM)).run
    brief, verbose = (runs.printed(run, 100, verbose=verbose) for verbose in (False, True))
    assert (brief.count("The values differ"), verbose.count("The values differ")) == (1, 2)
    assert "The values also differ in 1 other case." in brief


def test_the_page_and_every_export_have_the_table():
    data = data_of(({}, SSIM))
    sections = contents.sections(data)
    html = page.render(data, [], Path(), exports=[], link_figures=False)
    for text in (html, markdown.summary(data), markdown.tables(sections), latex.tables(sections)):
        assert "0.839110" in text
    assert f"values.{data.rankings[0].case.id}" in contents.named_tables(data)
    rows = csv.DictReader(StringIO(csv_export.files(data)["values.csv"]))
    assert [(row["contender"], row["group"], row["value"]) for row in rows][::3] == [
        ("the reference", "A", "0.934512"),
        ("ignite", "B", "0.83911"),
    ]


def test_keys_and_texts_stay_text():
    keys = dict.fromkeys(runs.HOSTILE[3:5], 1.0)
    data = data_of(rivals(one=keys | {"": "=1+1"}, two=keys | {"": -np.inf}))
    shown = runs.printed(data.run, 80)
    assert "\x1b" not in shown
    assert "[bold]a|b`c*[/]" in " ".join(runs.printed(data.run, 120).split())
    rows = csv.DictReader(StringIO(csv_export.files(data)["values.csv"]))
    assert [row["value"] for row in rows if not row["entry"]] == ["'=1+1", "-inf"]


def test_runs_of_released_versions_have_the_table():
    wer, mse = (ReportData(store.load(FIXTURES / name)) for name in ("release-34d0bd2/wer/run", "format-1"))
    assert [row[:3] for row in values.for_summary(wer)[0].texts()[1:]] == [
        ["word", "A", "0.428571"],
        ["match", "B", "0.375000"],
        ["jiwer", "", "0.250000"],
    ]
    assert [row[2] for row in values.for_summary(mse)[0].texts()[1:]] == [*["0.502551"] * 4, "0.509255"]


SAVED = {"workload": "predictions", "predictions": "val.csv", "file_rows": 1001}


def saved_values(*cases):
    (table,) = predictions.tables(data_of(*cases)).values()
    return table.title, table.texts()[1:]


def test_the_value_on_a_file_is_given_once_and_without_padding():
    padded = gave(0.7, unpadded=0.6, repeated_rows=1)
    cases = (SAVED | {"padding": True}, {"a": padded}), (SAVED | {"world_size": 3}, {"a": wrong(0.1, 0.6)})
    assert saved_values(*cases) == (
        "Values on the 1,001 rows of val.csv",
        [["accuracy", "0.6", "the reference"]],
    )


def test_each_accepted_definition_has_its_value_on_a_file():
    verdicts = {name: gave(value, definition=name) for name, value in {"valid": 0.9, "reflect": 0.8}.items()}
    assert saved_values((SAVED, verdicts))[1] == [
        ["accuracy", "0.9", "the reference, with valid"],
        ["accuracy", "0.8", "the reference, with reflect"],
    ]


def test_without_a_reference_each_value_on_a_file_says_whose_it_is():
    fields, verdicts = rivals(a=1.0, b=1.0, c={"low": 0.25, "high": 0.5})
    verdicts["d"] = wrong(0.1, 3.0)
    verdicts["e"] = gave([4.0, 0.3], [4.0, 0.0], left_out=["the value[1]"])
    assert saved_values((SAVED | fields | {"file_rows": None}, verdicts)) == (
        "Values on all rows of val.csv",
        [
            ["accuracy", "1", "a and b"],
            ["accuracy", "", "c"],
            ["  low", "0.25", ""],
            ["  high", "0.5", ""],
            ["accuracy", "3", "d, in one process"],
            ["accuracy", "[4, 0.3]", "e (partly random)"],
        ],
    )


def test_right_values_by_different_definitions_are_shown_with_a_reference_each():
    verdicts = {"a": gave(0.9, definition="border=valid"), "b": gave(0.8, definition="border=reflect")}
    (ranking,) = data_of(({}, verdicts)).rankings
    assert [(row[0], row[1], row[-1]) for row in values.of_case(ranking).texts()[1:]] == [
        ("the reference", "A", "with border=valid"),
        ("a", "A", "right"),
        ("the reference", "B", "with border=reflect"),
        ("b", "B", "right"),
    ]
