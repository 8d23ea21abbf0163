"""Export the tables as LaTeX, to paste into a paper."""

from collections.abc import Iterator, Sequence

from ..escape import latex
from ..tables.contents import Section
from ..tables.model import Cell, TextTable

_PREAMBLE = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
# This keeps a table at its natural width, but shrinks one that is wider than the line.
_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_MOST_ROWS = 40
_LONGEST_CELL = 34


def tables(sections: Sequence[Section]) -> str:
    floats = [
        "\n".join(_float(section.title, table, start))
        for section in sections
        for table in section.tables
        for start in range(0, len(table.rows), _MOST_ROWS)
    ]
    # LaTeX gives up when too many floats wait for a place.
    spaced = [text if number % 12 else f"{text}\n\\clearpage" for number, text in enumerate(floats, 1)]
    return "\n\n".join([_PREAMBLE, *spaced]) + "\n"


def one_table(table: TextTable) -> str:
    return tables([Section("", [table])])


def _float(section: str, table: TextTable, start: int) -> Iterator[str]:
    count = len(table.columns)
    title = ". ".join(filter(None, [section, table.title]))
    label = f"tab:{table.name}"
    if start:
        title = f"{title}, continued" if title else "continued"
        label += f":{start // _MOST_ROWS + 1}"
    if title and not title.endswith((".", "?", "!")):
        title += "."
    caption = " ".join(filter(None, [title, *table.notes]))
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    yield from (r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{latex(caption)}}}")
    yield from (rf"\label{{{label}}}\smallskip", _FIT)
    yield from (rf"\begin{{tabular}}{{{alignment}}}", r"\toprule")
    yield from (" & ".join(map(latex, table.columns)) + r" \\", r"\midrule")
    for row in table.rows[start : start + _MOST_ROWS]:
        cells = list(map(_cell, row))
        if len(row) < count:
            cells[-1] = rf"\multicolumn{{{count - len(row) + 1}}}{{l}}{{{cells[-1]}}}"
        yield " & ".join(cells) + r" \\"
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table}")


def _cell(cell: Cell) -> str:
    if len(cell.text) <= _LONGEST_CELL or max(map(len, cell.text.split()), default=0) > _LONGEST_CELL:
        return latex(cell.text)
    return rf"\parbox[t]{{13em}}{{\raggedright {latex(cell.text)}\strut}}"
