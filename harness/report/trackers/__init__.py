"""Send a run to an experiment tracker, through the tracker's own client and with that client's settings.

`contents` gathers what is sent, which is the same for every tracker. Each client is an optional extra.

    send = sender("mlflow")
    print(send(ReportData(run), report_folder, None))
"""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from ...errors import UsageError, machine_fault_behind
from ..data import ReportData
from .contents import gather

TRACKERS = ("clearml", "mlflow")


def sender(tracker: str) -> Callable[[ReportData, Path, str | None], str]:
    """Load the tracker's client, or raise `UsageError`. Return a function that sends a run.

    The function takes the run, its report's folder and any title, and says where the run now is.
    """
    if tracker not in TRACKERS:
        raise UsageError(f'--to: there is no tracker "{tracker}". Choose from: {", ".join(TRACKERS)}.')
    # From its import on, MLflow would also send usage data to its makers.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        client = import_module(f"{__name__}.to_{tracker}")
    except ImportError as error:
        raise UsageError(
            f"--to {tracker}: the package {tracker} cannot be imported ({error}). "
            f'To install it, run this in a clone of metricbench: pip install ".[{tracker}]"'
        ) from None

    def send(data: ReportData, report: Path, title: str | None) -> str:
        with TemporaryDirectory() as folder:
            contents = gather(data, report, title, Path(folder))
            try:
                return str(client.send(contents))
            except Exception as error:  # Each client passes on the errors of many libraries.
                if machine_fault_behind(error):
                    raise
                cause = f"{type(error).__name__}: {error}".strip().rstrip(".")
                raise UsageError(f"{tracker} did not take the run: {cause}.\n{client.ADVICE}") from None

    return send
