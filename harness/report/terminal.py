"""Print the summary that ends a run. What matters most comes last, where a terminal leaves it in sight."""

from rich.console import Console
from rich.text import Text

from ..store import Run
from . import terminal_brief, terminal_verbose
from .data import ReportData

_WIDEST = 120
_ASCII = str.maketrans({"µ": "u", "×": "x", "±": "~", "†": "*", "‡": "+", "…": "...", "─": "-"})


def show(run: Run, console: Console, *, verbose: bool = False) -> None:
    """Print what is wrong and what is fastest. `verbose` adds every case's table, and the profiles."""
    data, width = ReportData(run), min(console.width, _WIDEST)
    for section in terminal_verbose.SECTIONS if verbose else terminal_brief.SECTIONS:
        for line in section(data, width):
            console.print(_encodable(line, console.encoding), soft_wrap=True)


def _encodable(line: Text, encoding: str) -> Text:
    """Replace characters that the log's encoding lacks, which would crash a long run at its end."""
    try:
        line.plain.encode(encoding)
    except UnicodeEncodeError:
        return Text(line.plain.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding))
    return line
