"""The command line. Each command imports what it needs only when it runs, so that `--help` is instant."""

import atexit
import gc
import signal
import sys
from types import FrameType

from ..errors import UsageError, machine_fault_behind
from ..text import printable
from .commands import app


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    atexit.register(gc.freeze)  # A last search for garbage among torch's objects takes a second.
    try:
        app(prog_name="metricbench")
    except Exception as error:
        fault = machine_fault_behind(error)
        if not fault and not isinstance(error, UsageError):
            raise
        message = f"a fault of the machine: {fault.rstrip('.')}." if fault else str(error)
        print(f"error: {printable(message, lines=True)}", file=sys.stderr)
        sys.exit(1 if fault else 2)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Make SIGTERM clean up and exit as Ctrl-C does."""
    raise KeyboardInterrupt
