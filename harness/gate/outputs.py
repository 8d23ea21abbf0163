"""Puts the gate's result into words for a terminal, and for Markdown, JUnit XML and JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args
from xml.etree import ElementTree

from rich.console import Console
from rich.text import Text

from ..errors import UsageError
from ..report import checks as words
from ..report import escape, units
from ..report.exports.markdown import grid
from ..report.tables.model import Cell, TextTable, Tone, ratio_cell, time_cell
from ..report.terminal import layout
from ..report.wording import listed
from ..store import Run
from ..store.records import MANIFEST
from .result import Check, CheckOutcome, GateResult, Rule

_TIME_COLUMNS = ("Implementation and case", "Call", "Outcome", "Base", "New", "New / base", "Launches")
_TIME_NOTE = (
    "Base and New are the time of one call. The brackets hold the confidence interval of their ratio. "
    "A launch is one timing in freshly started processes."
)

_ORDER = get_args(CheckOutcome)
_PLACES_SHOWN = 3
MARKDOWN, JUNIT, JSON = "summary.md", "junit.xml", "gate.json"
JSON_VERSION = 1

# GitHub refuses a comment of more than 65,536 characters.
_SECTION_CHARACTERS = 8_000
_TABLE_CHARACTERS = 20_000
_LINE_CHARACTERS = 600
_TONES: dict[CheckOutcome, Tone] = {"slower": "bad", "inconclusive": "warn", "faster": "good"}


@dataclass(frozen=True)
class GateReport:
    """The gate's result, with the two runs that it compares."""

    result: GateResult
    base_name: str
    base: Run
    new: Run
    same_code: str = ""
    """The end of a passing headline, if the sides ran the same code in one environment."""

    @property
    def headline(self) -> str:
        if not self.result.ok:
            return f"Failed against {self.base_name}"
        return f"Passed against {self.base_name}{self._caveat}"

    @property
    def _caveat(self) -> str:
        """Qualify a pass that proves little, since many people read only the headline."""
        if not self.result.compared:
            return ", but nothing was compared"
        if inconclusive := self.result.tally["inconclusive"]:
            return f", but {units.counted(inconclusive, 'check')} stayed inconclusive"
        return self.same_code

    @property
    def totals(self) -> str:
        tally = self.result.tally
        parts = ", ".join(f"{tally[outcome]} {outcome}" for outcome in _ORDER if tally[outcome])
        checks = units.counted(tally.total(), "check")
        return f"The outcomes of {checks}: {parts}." if parts else "No check was made."


def sections(result: GateResult) -> list[tuple[str, list[str]]]:
    """Return the summary's headings and lines. An implementation's checks that agree share a line."""
    others = [check for check in result.checks if not result.fails(check)]
    changed = ("allowed", "known failure", "fixed", "decreased", "faster")
    found = [
        ("Why it fails", [*result.problems, *_lines(result.failures)]),
        ("What could not be decided", _lines(check for check in others if check.outcome == "inconclusive")),
        (
            "What is new, and has no base to compare with",
            _lines(check for check in others if check.outcome == "new"),
        ),
        ("Other outcomes, which do not fail", _lines(check for check in others if check.outcome in changed)),
        ("Notes", list(result.notes)),
    ]
    return [(heading, lines) for heading, lines in found if lines]


def _time_table(result: GateResult) -> TextTable:
    rows = [
        [
            Cell(f"{check.contender}, {check.where}"),
            Cell(f"{timing.phase}()"),
            Cell(check.outcome, tone=_TONES.get(check.outcome, "")),
            time_cell(timing.base_seconds),
            time_cell(timing.new_seconds),
            ratio_cell(timing.ratio),
            Cell(str(timing.launches), timing.launches),
        ]
        for check in _worst_first(result.checks)
        if (timing := check.timing)
    ]
    return TextTable("", _TIME_COLUMNS, rows, [_TIME_NOTE])


def explain(check: Check) -> str:
    """Say what the check has found, in a clause that needs neither its `what` nor its outcome."""
    if (timing := check.timing) is None:
        return (
            f"{check.what}() could not be compared: {check.detail}" if check.rule == "time" else check.detail
        )
    launches = units.counted(timing.launches, "launch", "launches")
    measured = f"{words.takes(timing.phase, timing.ratio)} as on the base, measured in {launches}"
    if check.outcome != "inconclusive":
        return f"{measured}; a change counts if it is over {units.percent(timing.threshold)}"
    if timing.detectable is None:
        return f"{measured}; it takes at least two launches to tell a change from noise"
    detectable = units.percent(timing.detectable)
    return (
        f"{measured}; with this much noise, only a slowdown of {detectable} or more could have been detected"
    )


def _lines(checks: Iterable[Check]) -> list[str]:
    places = defaultdict(list)
    for check in _worst_first(checks):
        subject = f"{check.outcome}: {words.subject(check.contender, check.metric)}"
        places[subject, explain(check).rstrip(".")].append(words.place(check.where))
    return [
        f"{subject}, in {listed(where, _PLACES_SHOWN)}: {text}." for (subject, text), where in places.items()
    ]


def _worst_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _ORDER.index(check.outcome))


def check_free(out: Path, *folders: str) -> None:
    """Raise `UsageError` if `out` is a file, or already holds results or one of `folders`."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out}: is a file. Give a folder as --out.")
    for name in (MARKDOWN, JUNIT, JSON, MANIFEST, *folders):
        if (out / name).exists():
            raise UsageError(
                f"{out}: already holds results ({name}), which would be overwritten. Choose another --out."
            )


def write(report: GateReport, out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, render in ((MARKDOWN, markdown), (JUNIT, junit), (JSON, as_json)):
            (out / name).write_text(render(report), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{out}: cannot be written: {error.strerror}. Choose another --out.") from None


def show(report: GateReport, console: Console) -> None:
    lines: list[Text] = []
    width = layout.width_of(console)
    if (times := _time_table(report.result)).rows:
        lines += layout.table(times, console.width)
    # Reversed, so that the reasons for a failure end up beside the headline, where a log is read first.
    for heading, texts in reversed(sections(report.result)):
        lines += layout.heading(heading, width)
        lines += (line for text in texts for line in layout.paragraph(text, width, indent=2, hang=2))
    style = "bold green" if report.result.ok else "bold red"
    lines += [Text(), Text(escape.printable(f"{report.headline}. {report.totals}"), style)]
    layout.write(lines, console)


def markdown(report: GateReport) -> str:
    parts = [f"## metricbench: {escape.markdown(report.headline)}", report.totals]
    for heading, lines in sections(report.result):
        short = (line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…" for line in lines)
        bullets = [f"- {escape.markdown(line)}" for line in short]
        parts += [f"### {heading}", _truncate(bullets, _SECTION_CHARACTERS)]
    if (times := _time_table(report.result)).rows:
        table = _truncate(grid(times), _TABLE_CHARACTERS)
        parts += ["<details><summary>All timings</summary>", table, _TIME_NOTE, "</details>"]
    return "\n\n".join(parts) + "\n"


def junit(report: GateReport) -> str:
    result = report.result
    root = ElementTree.Element("testsuites", name="metricbench")
    for rule in get_args(Rule):
        if checks := [check for check in result.checks if check.rule == rule]:
            suite = ElementTree.SubElement(root, "testsuite", name=rule)
            suite.extend(_test_case(check, result) for check in checks)
    suite = ElementTree.SubElement(root, "testsuite", name="gate")
    whole = ElementTree.SubElement(suite, "testcase", classname="gate", name="the check could be made")
    if result.problems:
        ElementTree.SubElement(whole, "failure", message=escape.printable(" ".join(result.problems)))
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    for suite in root:  # Jenkins' schema, junit-10.xsd, allows this count on a suite and not on the root.
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def as_json(report: GateReport) -> str:
    result = report.result
    content = {
        "format_version": JSON_VERSION,
        "passed": result.ok,
        "strict": result.strict,
        "base": {"name": report.base_name, **_side(report.base)},
        "new": _side(report.new),
        "problems": result.problems,
        "notes": result.notes,
        "checks": [
            {**asdict(check), "detail": explain(check), "fails": result.fails(check)}
            for check in result.checks
        ],
    }
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def _test_case(check: Check, result: GateResult) -> ElementTree.Element:
    element = ElementTree.Element(
        "testcase",
        classname=escape.printable(f"{check.rule}.{check.metric}.{check.contender}"),
        name=escape.printable(": ".join(filter(None, (check.where, check.what)))),
    )
    text = escape.printable(": ".join(filter(None, (check.outcome, explain(check)))))
    if result.fails(check):
        ElementTree.SubElement(element, "failure", type=check.outcome, message=text).text = text
    elif check.outcome in ("inconclusive", "allowed", "known failure"):
        ElementTree.SubElement(element, "skipped", message=text)
    elif text != "same":
        ElementTree.SubElement(element, "system-out").text = text
    return element


def _side(run: Run) -> dict[str, Any]:
    fields = run.manifest.model_dump(mode="json", include={"commit", "sources", "environment"})
    return {"run": str(run.path), **fields}


def _truncate(lines: list[str], characters: int) -> str:
    for kept, line in enumerate(lines):
        characters -= len(line) + 1
        if characters < 0:
            return "\n".join(
                [
                    *lines[:kept],
                    "",
                    f"The remaining {len(lines) - kept} lines did not fit. {JSON} has them all.",
                ]
            )
    return "\n".join(lines)
