"""Store a run in ClearML."""

import html
import os

from clearml import Task
from clearml.backend_api import Session

from ..escape import printable
from .contents import TrackedRun

ADVICE = (
    "Run `clearml-init` to connect to your server, or set CLEARML_OFFLINE_MODE=1 to store the run on this "
    "machine."
)

# ClearML does all of these unless each is named. `detect_repository` would send the uncommitted changes of
# the working directory, and ask ClearML's makers for updates.
_AUTOMATIC = (
    "detect_repository",
    *("catboost", "fastai", "gradio", "hydra", "joblib", "lightgbm", "matplotlib"),
    *("megengine", "pytorch", "scikit", "tensorboard", "tensorflow", "xgboost"),
)


def send(contents: TrackedRun) -> str:
    # Log in as `clearml-init` does. `Task.init` would try a server that is down for hours.
    Session(http_retries_config={"total": 2})
    task = Task.init(
        project_name=os.environ.get("CLEARML_PROJECT") or "metricbench",
        task_name=contents.title,
        task_type=Task.TaskTypes.testing,
        tags=[contents.outcome],
        reuse_last_task_id=False,
        auto_connect_arg_parser=False,
        auto_connect_frameworks=dict.fromkeys(_AUTOMATIC, False),
        auto_resource_monitoring=False,
        auto_connect_streams=False,
    )
    try:
        _fill(task, contents)
    except BaseException as error:
        task.mark_failed(status_reason=type(error).__name__)
        raise
    place = f"{task.get_offline_mode_folder()}.zip" if Task.is_offline() else task.get_output_log_web_page()
    task.close()
    return f"ClearML task {task.id}, in {place}"


def _fill(task: Task, contents: TrackedRun) -> None:
    sections = {"config": contents.config, "environment": contents.environment}
    task.update_parameters(
        {f"{section}/{name}": text for section, values in sections.items() for name, text in values.items()}
    )
    task.set_comment(contents.summary)
    logger = task.get_logger()
    for name, value in contents.numbers.items():
        logger.report_single_value(name, value)
    for name, table in contents.tables.items():
        # Plotly draws these, and reads some HTML in a cell.
        rows = [[html.escape(printable(text), quote=False) for text in row] for row in table.texts()]
        kind, _, case = name.partition(".")
        logger.report_table(kind, case or "run", table_plot=rows)
    for image in sorted(contents.folder.glob("figures/*.png")):
        logger.report_image("figures", image.stem, local_path=str(image))
    for path in sorted(contents.folder.iterdir()):
        if not task.upload_artifact(path.name, path, wait_on_upload=True):
            raise RuntimeError(f"{path.name} was not uploaded")
    task.flush(wait_for_uploads=True)
