"""The command line. Each command imports what it needs only when it runs, so that `--help` is instant."""

import signal
import sys
from types import FrameType

from ..errors import UsageError
from .commands import app


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    try:
        app(prog_name="metricbench")
    except UsageError as error:
        from ..report.escape import printable

        print(f"error: {printable(str(error), lines=True)}", file=sys.stderr)
        sys.exit(2)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Make SIGTERM clean up and exit as Ctrl-C does."""
    raise KeyboardInterrupt
