"""`metricbench check` and `metricbench compare`. Each returns whether the gate passed."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from ..analysis.comparability import refuse_mixed_backends
from ..config import Request
from ..errors import UsageError
from ..report.escape import printable
from ..report.terminal import layout
from ..store import Run
from . import outputs
from .outputs import GateReport
from .rules import compare_stored


def check(
    request: Request, *, base: str, base_python: str | None, strict: bool, out: Path | None, console: Console
) -> bool:
    from .live import run_check  # Imports torch, which `compare` does without.

    progress = Console(stderr=True, quiet=console.quiet)
    report = run_check(request, base=base, base_python=base_python, strict=strict, out=out, progress=progress)
    return _finish(report, report.new.path.parent, console)


def compare(base_run: Run, new_run: Run, *, strict: bool, out: Path | None, console: Console) -> bool:
    if base_run.path.resolve() == new_run.path.resolve():
        raise UsageError(
            f"{new_run.path}: is given as both runs, and a run cannot differ from itself. "
            "Give two different runs."
        )
    refuse_mixed_backends([base_run, new_run])
    if out is not None:
        outputs.check_free(out)
    result = compare_stored(base_run, new_run, strict=strict)
    return _finish(GateReport(result, str(base_run.path), base_run, new_run), out, console)


def _finish(report: GateReport, out: Path | None, console: Console) -> bool:
    outputs.show(report, console)
    if out is not None:
        outputs.write(report, out)
        layout.write([Text(printable(f"Summary: {out / outputs.MARKDOWN}"))], console)
    return report.result.ok
