"""The command line, run in this process so that it shares the tests' fork server."""

import signal
from unittest.mock import patch

import pytest

from metricbench.cli import main


def metricbench(*words):
    """Returns the exit code."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with patch("sys.argv", ["metricbench", *words]), pytest.raises(SystemExit) as exited:
            main()
    finally:
        signal.signal(signal.SIGTERM, handler)
    return exited.value.code
