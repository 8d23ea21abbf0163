"""Adapts torcheval's binary metrics, which take flat rows and count a score on the threshold as positive."""

from functools import cache, partial
from typing import Any

import metricbench as mb

from .pickling import pickled_by_name
from .torcheval_all import torcheval_object


@pickled_by_name
class Flat:
    """Flattens each batch for a torcheval metric, and merges the ranks through torcheval's toolkit."""

    def __init__(self, ctx: mb.Context, kind: str, **options: Any) -> None:
        self.ctx, self.metric = ctx, torcheval_object(ctx, kind, **options)
        self.reset = self.metric.reset
        self.state_dict, self.load_state_dict = self.metric.state_dict, self.metric.load_state_dict

    def update(self, preds: Any, target: Any) -> None:
        self.metric.update(preds.reshape(-1), target.reshape(-1))

    def compute(self) -> Any:
        return self.merged().compute()

    def merged(self) -> Any:
        from torcheval.metrics.toolkit import get_synced_metric

        return get_synced_metric(self.metric, self.ctx.group) if self.ctx.world_size > 1 else self.metric


@pickled_by_name
class AboveThreshold(Flat):
    def update(self, preds: Any, target: Any) -> None:
        self.metric.threshold = _next_number(self.ctx.params["threshold"], preds.dtype)
        super().update(preds, target)


@pickled_by_name
class BinnedArea(Flat):
    """Reads ROC AUC from the binned curve. `BinaryBinnedAUROC` keeps all rows, once for each bin."""

    def compute(self) -> Any:
        import torch

        merged = self.merged()
        hits, false_alarms = (torch.nn.functional.pad(one, (0, 1)) for one in (merged.num_tp, merged.num_fp))
        return -torch.trapezoid(hits / hits[0], false_alarms / false_alarms[0])


@cache
def _next_number(threshold: float, dtype: Any) -> float:
    import torch

    rounded = torch.tensor(threshold, dtype=dtype if dtype.is_floating_point else torch.float32)
    return rounded.nextafter(rounded + 1).item()


def thresholded(ctx: mb.Context, kind: str) -> Any:
    return AboveThreshold(ctx, kind)


def binned_roc_auc(ctx: mb.Context) -> Any:
    return BinnedArea(ctx, "BinaryBinnedPrecisionRecallCurve", threshold=ctx.params["thresholds"])


def binned_average_precision(ctx: mb.Context) -> Any:
    return Flat(ctx, "BinaryBinnedAUPRC", threshold=ctx.params["thresholds"])


_register = partial(mb.implementation, name="torcheval", subgroups=True)
_CLASSES = {"accuracy": "Accuracy", "precision": "Precision", "recall": "Recall", "f1": "F1Score"}
for _metric, _kind in _CLASSES.items():
    _register(f"binary_{_metric}")(partial(thresholded, kind=f"Binary{_kind}"))
_register("binned_roc_auc")(binned_roc_auc)
_register("binned_average_precision")(binned_average_precision)
