"""The sentence that ends an audit counts the numbers by what became of them."""

import pytest

from metricbench.audit.judging import not_judged, wrong
from metricbench.audit.verdicts import verdict
from metricbench.judge.finding import Finding
from metricbench.report.conclusions import _audit_tally

KINDS = {
    "right": (Finding("pass"), {}),
    "same": (Finding("pass"), {"judged_by": "rerun"}),
    "wrong": (wrong({"not-reset": "it was not reset"}), {}),
    "allowed": (wrong({"not-reset": "it was not reset"}), {"allowed": True}),
    "unjudged": (not_judged("it is random"), {}),
}


@pytest.mark.parametrize(
    ("kinds", "sentence"),
    [
        ("wrong", "1 number, and it is wrong."),
        ("unjudged unjudged", "2 numbers, and none of them could be judged."),
        ("same same", "2 numbers, and both stay the same in the reruns."),
        ("right right right", "3 numbers, and all are right."),
        (
            "right right allowed unjudged",
            "4 numbers: 2 are right, 1 is wrong in a way that --allow accepts and 1 could not be judged.",
        ),
    ],
)
def test_the_tally(kinds, sentence):
    found = (KINDS[kind] for kind in kinds.split())
    verdicts = [verdict("printed", "top-1", 2, finding, **fields) for finding, fields in found]
    assert _audit_tally("It reported", "number", verdicts) == f"It reported {sentence}"
