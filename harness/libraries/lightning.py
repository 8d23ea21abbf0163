"""Lightning, which has no metrics but wraps those that a script logs."""

from collections.abc import Mapping
from typing import Any

from .library import Library, LoggedValues, Logger


def _at_the_end_of_an_epoch(results: Mapping[str, Any], collection: Any, on_step: bool) -> LoggedValues:
    """Read what `self.log` has reduced over an epoch, also where it is meant for no logger."""
    if on_step:
        return LoggedValues({})
    # What is logged both on steps and on epochs is there twice.
    named = results["callback"]
    values = {name: value for name, value in named.items() if f"{name}_epoch" not in named}
    return LoggedValues(values, "training" if collection.training else "evaluation")


class Lightning(Library):
    name = "lightning"
    packages = ("lightning", "pytorch_lightning")
    loggers = tuple(
        Logger(
            "Lightning",
            f"{package}.trainer.connectors.logger_connector.result",
            "_ResultCollection",
            "metrics",
            _at_the_end_of_an_epoch,
        )
        for package in ("lightning.pytorch", "pytorch_lightning")
    )
    repeating_functions = (("evaluation_loop", "_print_results"), ("logger_connector", "log_metrics"))

    def is_internal(self, kind: type) -> bool:
        # Lightning keeps whatever is logged in a metric of its own, whose compute() calls the script's.
        return kind.__name__ == "_ResultMetric"
