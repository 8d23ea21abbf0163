from metricbench.report.tables.model import Cell
from metricbench.report.terminal import layout


def test_descriptions_line_up_and_wrap_at_spaces_only():
    rows = [("a", "ready", ""), ("[b]\x1b", "skipped", "needs the file /a/very/long/path/to/it and more")]
    lines = layout.descriptions([list(map(Cell, row)) for row in rows], 40)
    assert [line.plain for line in lines] == [
        "a        ready",
        "[b]\\x1b  skipped  needs the file",
        "                  /a/very/long/path/to/it",
        "                  and more",
    ]
