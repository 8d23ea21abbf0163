import json
from io import BytesIO, StringIO, TextIOWrapper
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from metricbench import UsageError
from metricbench.gate import commands as gate
from metricbench.gate import outputs
from metricbench.gate.rules import compare_stored
from metricbench.store import RunWriter, load
from tests.analysis.runs import make_run, steady, timed_run, verdict

HOSTILE = "[red]a|b</td><script> `x` \x1b[2J\n# @all"


def compare(tmp_path, base, new, strict=False):
    for name, run in (("base", base), ("new", new)):
        with RunWriter.create(tmp_path / name, run.manifest) as writer:
            writer.append(run.records)
    console = Console(file=StringIO(), width=200)
    runs = load(tmp_path / "base"), load(tmp_path / "new")
    passed = gate.compare(*runs, strict=strict, out=tmp_path / "out", console=console)
    files = {file.suffix: file.read_text() for file in (tmp_path / "out").iterdir()}
    return passed, console.file.getvalue(), files


def test_a_slowdown_is_in_every_output_and_a_users_name_stays_text(tmp_path):
    runs = (timed_run({HOSTILE: steady(seconds), "torchmetrics": steady(1)}) for seconds in (1, 2))
    passed, terminal, files = compare(tmp_path, *runs)
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\n", " ")
    assert not passed
    assert f"slower: {shown} (accuracy)" in terminal
    page = MarkdownIt().enable("table").render(files[".md"])
    assert "<h2>metricbench: Failed against" in page
    assert "[red]a|b&lt;/td&gt;&lt;script&gt; `x`" in page
    assert (page.count("</td>"), "<script>" in page, "@all" in page) == (14, False, False)
    suites = ElementTree.fromstring(files[".xml"])
    assert (suites.get("tests"), suites.get("failures")) == ("5", "2")
    assert suites.find(".//testcase[failure]").get("classname") == f"time.accuracy.{shown}"
    failing = [check for check in json.loads(files[".json"])["checks"] if check["fails"]]
    assert [(check["contender"], check["timing"]["ratio"]["value"]) for check in failing] == [
        (HOSTILE, 2)
    ] * 2


@pytest.mark.parametrize(("strict", "tag"), [(False, "skipped"), (True, "failure")])
def test_an_inconclusive_timing_is_said_and_fails_only_when_strict(tmp_path, strict, tag):
    runs = (
        timed_run({"mine": steady(1, launches=1), "torchmetrics": steady(1, launches=1)}) for _ in range(2)
    )
    passed, _, files = compare(tmp_path, *runs, strict=strict)
    assert passed is not strict
    assert "measured in 1 launch; it takes at least two launches" in files[".md"]
    assert len(ElementTree.fromstring(files[".xml"]).findall(f".//{tag}")) == 2


def test_a_pass_that_compared_nothing_says_so_in_its_headline(tmp_path):
    passed, terminal, _ = compare(tmp_path, make_run(), make_run(verdicts=[verdict()]))
    assert passed
    assert "but nothing was compared" in terminal.splitlines()[-2]


def test_a_failure_without_a_failing_check_still_shows_in_junit(tmp_path):
    _, _, files = compare(tmp_path, make_run(), make_run())
    assert "Nothing could be executed" in ElementTree.fromstring(files[".xml"]).find(".//failure").get(
        "message"
    )


def test_a_huge_result_still_fits_a_pull_request_comment(tmp_path):
    new = make_run(verdicts=[verdict(f"impl{index}", "wrong", reason="*" * 5000) for index in range(300)])
    summary = compare(tmp_path, make_run(), new)[2][".md"]
    assert len(summary) < 65_536
    assert "lines did not fit. gate.json has them all" in summary


def test_a_run_is_not_compared_with_itself():
    with pytest.raises(UsageError, match="both runs"):
        gate.compare(make_run(), make_run(), strict=False, out=None, console=Console())


# For each element that we write: the attributes and the children that Jenkins' junit-10.xsd allows on it.
JUNIT_10 = {
    "testsuites": ({"name", "time", "tests", "failures", "errors"}, {"testsuite"}),
    "testsuite": ({"name", "time", "tests", "failures", "errors", "skipped"}, {"testcase"}),
    "testcase": ({"name", "classname", "time"}, {"skipped", "failure", "system-out"}),
    "failure": ({"type", "message"}, set()),
    "skipped": ({"type", "message"}, set()),
    "system-out": (set(), set()),
}


def test_junit_holds_only_what_jenkins_schema_allows(tmp_path):
    base = make_run(verdicts=[verdict("a"), verdict("b", "wrong"), verdict("c", "wrong")])
    new = make_run(verdicts=[verdict("a", "hang"), verdict("b", "wrong"), verdict("c")])
    root = ElementTree.fromstring(compare(tmp_path, base, new)[2][".xml"])
    assert {element.tag for element in root.iter()} == JUNIT_10.keys()
    for element in root.iter():
        attributes, children = JUNIT_10[element.tag]
        assert element.attrib.keys() <= attributes
        assert {child.tag for child in element} <= children
    assert root[0].attrib == {
        "name": "correctness",
        "tests": "3",
        "failures": "1",
        "errors": "0",
        "skipped": "1",
    }


def test_a_narrow_ascii_log_gets_every_name_and_number_whole():
    name = "an-implementation-with-a-very-long-name"
    runs = [timed_run({name: steady(seconds), "torchmetrics": steady(1e-5)}) for seconds in (1e-5, 2e-5)]
    log = TextIOWrapper(BytesIO(), "ascii")
    outputs.show(
        outputs.GateReport(compare_stored(*runs, strict=False), "main", *runs), Console(file=log, width=60)
    )
    table = log.buffer.getvalue().decode().partition("Base and New")[0]
    assert all(text in table for text in (name, "accuracy-metric-only-w1", "20.0 us", "2.00x [1.94, 2.06]"))
