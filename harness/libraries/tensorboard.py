"""TensorBoard, to which a script writes numbers through torch's SummaryWriter or that of tensorboardX."""

from collections.abc import Mapping
from typing import Any

from .library import Library, LoggedValues, Logger


def _scalar(result: None, writer: Any, tag: str, scalar_value: Any, *_: Any, **__: Any) -> LoggedValues:
    return LoggedValues({tag: scalar_value})


def _scalars(
    result: None, writer: Any, main_tag: str, tag_scalar_dict: Mapping[str, Any], *_: Any, **__: Any
) -> LoggedValues:
    return LoggedValues({f"{main_tag}/{tag}": value for tag, value in tag_scalar_dict.items()})


class TensorBoard(Library):
    name = "tensorboard"
    loggers = tuple(
        Logger("TensorBoard", module, "SummaryWriter", method, read)
        for module in ("torch.utils.tensorboard.writer", "tensorboardX.writer")
        for method, read in (("add_scalar", _scalar), ("add_scalars", _scalars))
    )
