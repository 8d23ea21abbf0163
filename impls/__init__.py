"""The implementations that ship with metricbench. This is a plug-in like any user's, on the public API alone.

metrics/ defines each metric once. placements/ and kernels/ are the ways to update its state, and state/ holds
that state and merges it over ranks. module/ wraps them as a torchmetrics object, fuse/ puts the kernels under
torchmetrics' own objects, and libraries/ adapts torchmetrics, ignite and torcheval. Every rank imports this
package, so the code of a placement, a kernel or a library loads only when a metric first needs it.
"""

from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import metricbench as mb

from .metrics import METRICS
from .metrics.images import is_given
from .state import SYNCS

PLACEMENTS = {
    "python-float": ("cpu", "cuda", "xla"),
    "cpu-tensor": ("cpu", "cuda", "xla"),
    "gpu-tensor": ("cuda", "xla"),
}
KERNELS: dict[str, tuple[str, ...]] = {"custom-cuda": ("cuda",), "custom-cpu": ("cpu",)}
"""Each maps an implementation's name to the devices that its inputs may be on."""

ACCUMULATORS = {
    "python-float": f"{__name__}.placements.python:PythonMetric",
    "cpu-tensor": f"{__name__}.placements.tensor:TensorMetric",
    "gpu-tensor": f"{__name__}.placements.tensor:TensorMetric",
    "torch-compile": f"{__name__}.placements.compiled:CompiledMetric",
    "custom-cuda": f"{__name__}.kernels.gpu:GpuMetric",
    "custom-cpu": f"{__name__}.kernels.cpu:CpuMetric",
}
"""Maps an implementation's name, which pickles hold, to its class, which is free to move."""

FUSED = """
    accuracy top_k_accuracy precision recall f1 confusion_matrix cohen_kappa precision_times_recall collection
    iou perplexity binary_accuracy binary_precision binary_recall binary_f1 binned_roc_auc
    binned_average_precision multilabel_precision multilabel_recall multilabel_f1 mse rmse mae r2 psnr
    roc_auc average_precision multiclass_roc_auc multilabel_roc_auc wer cer
    coco_map ssim
"""
"""The metrics whose torchmetrics class `mb.fuse` covers."""
_OWN_METHOD = ("top_k_accuracy", "binned_roc_auc", "binned_average_precision")
"""For these `mb.fuse` works in another way than `custom-cpu`, to match torchmetrics on ties and edges."""
_BY_A_LIBRARY = ("wer", "cer", "coco_map")
"""For these, every placement has one library do the work: rapidfuzz or hotcoco."""


def build(metric: str, name: str, ctx: mb.Context) -> Any:
    if name in PLACEMENTS:
        from .placements import place

        return place(metric, name, ctx)
    kind = _class_of(metric, name)
    return kind(ctx) if name == "module" else kind(ctx, metric)


def restore(metric: str, name: str, ctx: mb.Context, values: dict[str, Any], saved_on: Any) -> Any:
    """Build a metric whose states have these values, for `mb.restore`."""
    made = object.__new__(_class_of(metric, name))
    if name == "module":
        made._load(ctx, values)
    else:
        made.ctx, made.metric = ctx, metric
        made._load(values, saved_on)
    return made


def restore_part(part: str | type) -> Any:
    """Return a library adapter's helper by its name, or an empty object of a class that loads as fused."""
    if isinstance(part, str):
        return resolve_name(f"{__name__}.libraries.pickling:restore_helper")(part)
    try:
        return _fusing().blank(part)
    except mb.Unsupported:
        return object.__new__(part)


def fuse_in_place(subject: object, strict: bool) -> str:
    """Return a text that says what was fused, and why anything was not."""
    try:
        return str(_fusing().fuse(subject, strict))
    except mb.Unsupported as reason:
        if strict:
            raise
        return str(reason)


def _fusing() -> Any:
    try:
        return import_module(f"{__name__}.fuse")
    except (ImportError, AttributeError) as error:
        raise mb.Unsupported(
            f"mb.fuse does not know this release of torchmetrics ({error}). "
            "Install a release from 1.7 to 1.9."
        ) from error


def build_fused(metric: str, ctx: mb.Context) -> Any:
    if metric == "psnr" and not is_given(ctx.params["data_range"]):
        raise mb.Unsupported("torchmetrics' PSNR class needs a data_range, and none was given")
    return mb.fuse(TORCHMETRICS[metric](ctx), strict=True)


def build_for_horovod(metric: str, ctx: mb.Context) -> Any:
    return with_horovod_hooks(TORCHMETRICS[metric](ctx))


def _class_of(metric: str, name: str) -> Any:
    if name == "module":
        from .module.metric import CLASSES

        return CLASSES[metric]
    if name == "custom-cpu" and (own := METRICS[metric].cpu_kernel):
        return resolve_name(f"{__name__}.{own}")
    return resolve_name(ACCUMULATORS[name])


def kernels_of(metric: str) -> dict[str, tuple[str, ...]]:
    """Return those of `KERNELS` that a metric has."""
    entry = METRICS[metric]
    return KERNELS if entry.fused else {"custom-cpu": KERNELS["custom-cpu"]} if entry.cpu_kernel else {}


def _wrapped(metric: str) -> tuple[str, ...]:
    """Name the code that `mb.module` and `mb.fuse` run: the device's kernel, or else tensor code."""
    return ("cpu-tensor",) if metric in _BY_A_LIBRARY else (*kernels_of(metric), "gpu-tensor", "cpu-tensor")


for _metric, _entry in METRICS.items():
    for _name, _devices in (PLACEMENTS | kernels_of(_metric)).items():
        _same: tuple[str, ...] = ("cpu-tensor",) if _metric in _BY_A_LIBRARY and _name != "cpu-tensor" else ()
        _register = mb.implementation(
            _metric, name=_name, devices=_devices, subgroups=True, syncs=SYNCS, variant_of=_same
        )
        _register(partial(build, _metric, _name))
    _register = mb.implementation(_metric, name="module", subgroups=True, variant_of=_wrapped(_metric))
    _register(partial(build, _metric, "module"))
    if _entry.fused:  # Every metric of fixed size is. Compiling takes too long for the default study.
        _register = mb.implementation(
            _metric, name="torch-compile", subgroups=True, syncs=SYNCS, by_default=False
        )
        _register(partial(build, _metric, "torch-compile"))

# This import comes last, so that the libraries follow the implementations above in every list.
from . import libraries  # noqa: E402, F401
from .libraries.horovod_hooks import with_horovod_hooks  # noqa: E402
from .libraries.variants import TORCHMETRICS  # noqa: E402

for _metric in FUSED.split():
    _same = () if _metric in _OWN_METHOD else _wrapped(_metric)
    _register = mb.implementation(_metric, name="torchmetrics-fused", subgroups=True, variant_of=_same)
    _register(partial(build_fused, _metric))
for _metric in TORCHMETRICS:
    _register = mb.implementation(
        _metric, name="torchmetrics-horovod", backends="horovod", variant_of="torchmetrics"
    )
    _register(partial(build_for_horovod, _metric))
