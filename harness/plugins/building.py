"""Builds a registered implementation into a metric object that is ready for its first update."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
import torch.distributed as dist

from ..backends import BACKENDS, CUDA, DEVICES, backend_of_job, refusal
from ..errors import Unsupported, UsageError, suggest
from ..store import Contender
from .adapters import adapt
from .contract import Context, Metric
from .registry import SHIPPED, Implementation, find_definition, find_implementation
from .shipped import fix_settings

if TYPE_CHECKING:
    import torchmetrics

T = TypeVar("T")


def create(
    metric: str,
    impl: str,
    *,
    device: torch.device | str | None = None,
    group: dist.ProcessGroup | None = None,
    sync: str | None = None,
    **params: Any,
) -> Metric:
    """Build an implementation for your own loop.

    `device` is where the inputs will be: by default the CPU, or the current GPU for an implementation
    that runs nowhere else.
    """
    params = find_definition(metric).resolve(params)
    entry = find_implementation(metric, impl)
    if device is None:
        device = next(one for one in DEVICES if one in entry.devices)
    device = torch.device(device)
    if backend := BACKENDS.get(device.type):
        if (located := backend.locate(device)) is None:
            raise Unsupported(f"{impl} on {device} {backend.requirement}, and torch sees none")
        device = located
    ctx = context(device, params, group=group, sync=choose_sync(entry, sync))
    made = build(entry, ctx)
    return fix_settings(made, metric, impl, ctx) if entry.shipped else made


def module(
    metric: str,
    *,
    device: torch.device | str | None = None,
    process_group: dist.ProcessGroup | None = None,
    sync_on_compute: bool = True,
    dist_sync_on_step: bool = False,
    dist_sync_fn: Callable[..., list[torch.Tensor]] | None = None,
    distributed_available_fn: Callable[[], bool] | None = None,
    **params: Any,
) -> "torchmetrics.Metric":
    """Return a catalogue metric as a `torchmetrics.Metric` that runs the fused kernel for its device.

    `params` are the metric's own, such as `num_classes`. The other keywords are as in torchmetrics.
    """
    device = device or torch.get_default_device()
    made: Any = create(metric, "module", device=device, group=process_group, **params)
    made.sync_on_compute, made.dist_sync_on_step = sync_on_compute, dist_sync_on_step
    made.dist_sync_fn = dist_sync_fn
    if distributed_available_fn is not None:
        made.distributed_available_fn = distributed_available_fn
    return cast("torchmetrics.Metric", made)


def fuse(metric: T, *, strict: bool = False, verbose: bool = False) -> T:
    """Move the work of a torchmetrics object's `update()` and `forward()` to a fused kernel, and return it.

    `metric` may also be a collection, a wrapper, a model, or a list or dictionary of these. Each metric in it
    is changed in place, and keeps its class, states and values. A metric that no kernel covers is left as it
    is. With `strict`, such a metric raises `Unsupported` with the reason instead, and nothing is changed.
    With `verbose`, a line is printed for each metric, with its kernel or the reason that it has none.
    """
    outcome = import_module(SHIPPED).fuse_in_place(metric, strict)
    if verbose:
        print(outcome)
    return metric


def choose_sync(entry: Implementation, sync: str | None) -> str | None:
    if sync is None:
        return next(iter(entry.syncs), None)
    if sync not in entry.syncs:
        raise UsageError(f'{entry.name} has no sync strategy "{sync}". {suggest(sync, entry.syncs)}')
    return sync


def context(
    device: torch.device,
    params: Mapping[str, Any],
    *,
    group: dist.ProcessGroup | None = None,
    sync: str | None = None,
) -> Context:
    backend = backend_of_job(device)
    rank, world_size = backend.place(group) or (0, 1)
    return Context(
        device=device,
        rank=rank,
        world_size=world_size,
        group=group,
        params=dict(params),
        sync=sync,
        backend=backend.framework,
    )


def build(entry: Implementation, ctx: Context) -> Metric:
    """Build the metric. Raise `Unsupported` for a back end, device or subgroup that it does not claim."""
    if entry.backends and ctx.backend not in entry.backends:
        raise Unsupported(f"this implementation runs only with --backend {' or '.join(entry.backends)}")
    # An accelerator that has no back end, such as Apple's, counts as a GPU.
    if BACKENDS.get(ctx.device.type, CUDA).device not in entry.devices:
        raise Unsupported(wrong_device(entry.devices))
    if ctx.group is not None and ctx.group is not dist.group.WORLD and not entry.subgroups:
        raise Unsupported(
            "this implementation does not take a process group, so it cannot merge over a subgroup"
        )
    return adapt(entry.factory(ctx), ctx)


def builder(metric: str, contender: Contender) -> Callable[[torch.device, Mapping[str, Any]], Metric]:
    """Return a function that builds the contender from a device and parameters, in any rank."""
    return partial(_build_contender, metric, contender)


def _build_contender(
    metric: str, contender: Contender, device: torch.device, params: Mapping[str, Any]
) -> Metric:
    entry, params = find_implementation(metric, contender.impl), find_definition(metric).resolve(params)
    return build(entry, context(device, params, sync=choose_sync(entry, contender.sync)))


def wrong_device(devices: tuple[str, ...]) -> str:
    """Say why an implementation for these devices is skipped on another."""
    return refusal(devices).reason
