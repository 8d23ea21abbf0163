"""Build the tables that compare a case across several runs."""

from ...analysis.history import History
from ...store import file_name
from ..data import ReportData
from .model import Cell, TextTable, claim_cell, ratio_cell, time_cell


def before_and_after(data: ReportData) -> list[TextTable]:
    return [_table(data.heading(history.case), history, data.run_labels) for history in data.histories]


def _table(title: str, history: History, runs: list[str]) -> TextTable:
    rows = []
    for label, points in history.points.items():
        times = [time_cell(one.call.typical) if one else Cell("not ranked", tone="quiet") for one in points]
        last = points[-1]
        if label == history.anchor:
            change = [Cell("yardstick", 1.0, "quiet"), Cell()]
        elif last and last.gain and not history.unjudged:
            change = [ratio_cell(last.gain), claim_cell(last.claim)]
        else:
            change = [Cell(), Cell()]
        rows.append([Cell(label), *times, *change])
    gain = (
        f"Times drift from run to run, so the gain is the change in each one's speed-up over "
        f"{history.anchor}. A change in {history.anchor} itself cannot be seen."
    )
    note = f"The runs are not compared: {history.unjudged}." if history.unjudged else gain
    columns = ["implementation", *runs, "gain [95%]", "result"]
    name = f"before-after.{file_name(history.case.id)}"
    return TextTable(
        title, columns, rows, [f"Each time is that of a typical round. {note}"], name
    ).without_empty_columns()
