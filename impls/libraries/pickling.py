"""Gives the helpers that a library's object holds names of their own in pickles, so they are free to move."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, TypeVar, cast

import metricbench as mb

T = TypeVar("T", bound=Callable[..., Any])

HELPERS = {
    "ignite-decisions": "ignite_binary:_decide",
    "ignite-weighted-labels": "ignite_binary:_weighted",
    "ignite-labels": "ignite_classification:_to_labels",
    "ignite-iou": "ignite_classification:_iou",
    "ignite-without-row": "ignite_classification:_without_row",
    "ignite-one-hot": "ignite_roc_auc:_one_hot",
    "torcheval-tasks": "torcheval_roc_auc:AsTasks",
    "ignite-tokens": "ignite_values:_by_token",
    "jiwer-error-rate": "jiwer_all:JiwerErrorRate",
    "ignite-bbox": "ignite_detection:_as_bbox",
    "ignite-coco-keys": "ignite_detection:_under_our_keys",
    "ignite-byte-images": "ignite_ssim:_bytes_to_range_1",
    "pytorch-msssim": "pytorch_msssim_all:MeanSsim",
    "torcheval-flat": "torcheval_binary:Flat",
    "torcheval-above-threshold": "torcheval_binary:AboveThreshold",
    "torcheval-binned-area": "torcheval_binary:BinnedArea",
    "torcheval-psnr": "torcheval_psnr:PsnrOfImpliedRange",
    "torchmetrics-horovod-gather": "horovod_hooks:_gather",
    "torchmetrics-horovod-available": "horovod_hooks:_has_other_ranks",
    "torchmetrics-coco-keys": "torchmetrics_detection:_twelve_numbers",
    "torchmetrics-psnr": "torchmetrics_psnr:PsnrOfImpliedRange",
}
"""Maps the name that pickles hold to where the function or class is today."""


class _NamedFunction(partial[Any]):
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return mb.restore, (self.name,)


def pickled_by_name(helper: T) -> T:
    """Have a function, or the objects of a class, pickled under their name in `HELPERS`."""
    place = f"{helper.__module__.rpartition('.')[2]}:{helper.__name__}"
    name = next(name for name, one in HELPERS.items() if one == place)
    if not isinstance(helper, type):
        function = _NamedFunction(helper)
        vars(function).update(name=name, __name__=helper.__name__)
        return cast(T, function)

    def reduce(self: Any, protocol: int) -> Any:
        if type(self) is not helper:
            return object.__reduce_ex__(self, protocol)
        return mb.restore, (name,), self.__getstate__()

    cast(Any, helper).__reduce_ex__ = reduce
    return helper


def restore_helper(name: str) -> Any:
    """Return the function, or an empty object of the class, for the pickle to fill."""
    helper = resolve_name(f"{__package__}.{HELPERS[name]}")
    return object.__new__(helper) if isinstance(helper, type) else helper
