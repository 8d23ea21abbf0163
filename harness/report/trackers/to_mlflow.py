"""Store a run in MLflow."""

import os
import time

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from ..escape import markdown
from .contents import TrackedRun

ADVICE = (
    "Check MLFLOW_TRACKING_URI, which chooses the server or the local store, and MLFLOW_EXPERIMENT_NAME, "
    "which chooses the experiment."
)

_LONGEST_VALUE = 5000


def send(contents: TrackedRun) -> str:
    client = MlflowClient()
    tags = {
        "outcome": contents.outcome,
        "mlflow.note.content": markdown(contents.summary),
        **{f"environment.{name}": text for name, text in contents.environment.items()},
    }
    tags = {name: _cut(text) for name, text in tags.items()}
    run_id = client.create_run(_experiment(client), tags=tags, run_name=contents.title).info.run_id
    status, now = "FAILED", int(1000 * time.time())
    try:
        metrics = [Metric(name, value, now, 0) for name, value in contents.numbers.items()]
        params = [Param(name, _cut(text)) for name, text in contents.config.items()]
        client.log_batch(run_id, metrics, params, synchronous=True)
        client.log_artifacts(run_id, str(contents.folder))
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
    # A database's address may hold a password.
    scheme, slashes, rest = client.tracking_uri.rpartition("://")
    return f"MLflow run {run_id}, in {scheme}{slashes}{rest.rpartition('@')[2]}"


def _experiment(client: MlflowClient) -> str:
    if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return given
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "metricbench"
    found = client.get_experiment_by_name(name)
    return str(found.experiment_id if found else client.create_experiment(name))


def _cut(text: str) -> str:
    """Shorten a value to a length that MLflow takes. The run's files have the whole of it."""
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"
