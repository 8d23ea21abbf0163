"""transformers, whose Trainer logs the numbers of an evaluation."""

from collections.abc import Mapping
from typing import Any

from .library import Library, LoggedValues, Logger


def _logs(result: None, trainer: Any, logs: Mapping[str, Any], *_: Any, **__: Any) -> LoggedValues:
    return LoggedValues(logs)


class Transformers(Library):
    name = "transformers"
    loggers = (Logger("the Trainer", "transformers.trainer", "Trainer", "log", _logs),)
    repeating_functions = (("trainer_callback", "on_log"),)
