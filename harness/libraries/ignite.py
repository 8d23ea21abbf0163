"""ignite: its adapter, what an audit records of it, and its known faults."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..errors import Unsupported
from .library import KnownFault, Library, Watched, instances_in

if TYPE_CHECKING:
    from ..plugins.contract import Context, Metric


class IgniteAdapter:
    """Feeds a metric as ignite's Engine would, with the arguments of `update()` as the engine's output."""

    def __init__(self, metric: Any, ctx: Context | None = None) -> None:
        refuse_xla_collectives()
        self.metric = metric
        self.reset = metric.reset
        self.compute = metric.compute
        self.state_dict, self.load_state_dict = metric.state_dict, metric.load_state_dict
        # MetricsLambda.update() would count a batch twice in a metric that its formula names twice.
        sources = {id(source): source for source in ignite_sources(metric)}
        self.steps = [(source.update, source._output_transform) for source in sources.values()]

    def update(self, *inputs: Any, **named: Any) -> None:
        output = named or (inputs if len(inputs) > 1 else inputs[0])
        for update, transform in self.steps:
            given = transform(output)
            if named and isinstance(given, Mapping) and (keys := update.__self__.required_output_keys):
                given = tuple(given[key] for key in keys)
            update(given)

    def __reduce__(self) -> tuple[Any, ...]:
        return IgniteAdapter, (self.metric,)


def ignite_sources(metric: Any) -> list[Any]:
    """List the metrics that hold the state behind an expression such as `precision * recall`."""
    from ignite import metrics

    if not isinstance(metric, metrics.MetricsLambda):
        return [metric] if isinstance(metric, metrics.Metric) else []
    return [source for part in (*metric.args, *metric.kwargs.values()) for source in ignite_sources(part)]


def set_up_ignite() -> None:
    """Set ignite up now. It would else do so in the first metric, which would be blamed for collectives."""
    import ignite.distributed
    import torch.distributed

    keep_ignite_off_xla()
    if torch.distributed.is_initialized():
        ignite.distributed.sync()


def keep_ignite_off_xla() -> None:
    """Make ignite merge over torch.distributed, or not at all, wherever torch_xla is installed.

    In a process without a group it would take its XLA back end, even for tensors on a CPU. That back end
    calls `xm.xrt_world_size` and `xm.get_ordinal`, which torch_xla 2.9 no longer has.
    """
    if find_spec("torch_xla"):
        from ignite.distributed import utils

        models = utils.registered_computation_models
        utils.registered_computation_models = tuple(one for one in models if one.name != "xla-dist")


def refuse_xla_collectives() -> None:
    import torch.distributed as dist

    if dist.is_available() and dist.is_initialized() and dist.get_backend() == "xla":
        raise Unsupported(
            "ignite keeps its state on the host, and only its own XLA back end can merge that over a TPU's "
            "collectives. That back end calls functions which torch_xla 2.9 no longer has"
        )


def _control(ctx: Context) -> Any:
    from ignite.metrics import EpochMetric

    return EpochMetric(lambda values, weights: float((values * weights).sum()), device=ctx.device)


def _with_all_rows(metric: Any) -> bool:
    """Replace `EpochMetric.compute` in this process, since a subclass may call it from its own."""
    from ignite.metrics import EpochMetric

    if not instances_in(metric, EpochMetric):
        return False
    usual = EpochMetric.compute
    EpochMetric.compute = _compute_from_all_rows  # type: ignore[assignment]
    for adapter in instances_in(metric, object):  # An adapter holds the method that it was built with.
        compute: Any = getattr(adapter, "__dict__", {}).get("compute")
        if getattr(compute, "__func__", None) is usual:
            adapter.compute = partial(_compute_from_all_rows, compute.__self__)
    return True


def _compute_from_all_rows(metric: Any) -> Any:
    import torch
    import torch.distributed as dist

    parts: list[Any] = [(metric._predictions, metric._targets)]
    if dist.is_initialized():
        parts *= dist.get_world_size()
        dist.all_gather_object(parts, parts[0])
    columns = ([rows.to(metric._device) for part in parts for rows in part[at]] for at in (0, 1))
    return metric.compute_fn(*map(torch.cat, columns))


def _with_loadable_rows(metric: Any) -> bool:
    """Change the class, since a checkpoint is loaded into a new instance."""
    from ignite.metrics import EpochMetric, Metric

    def load(self: Any, state_dict: Any) -> None:
        self._predictions, self._targets = list(state_dict["_predictions"]), list(state_dict["_targets"])
        Metric._load_state_dict_per_rank(self, state_dict)

    EpochMetric._load_state_dict_per_rank = load  # type: ignore[method-assign]
    return bool(instances_in(metric, EpochMetric))


class Ignite(Library):
    name = "ignite"
    packages = ("ignite",)
    distribution = "pytorch-ignite"
    preload = ("ignite.engine", "ignite.metrics.regression")
    adapter = IgniteAdapter
    set_up = staticmethod(set_up_ignite)
    watched = (Watched("ignite.metrics.metric", "Metric", ("update", "compute", "reset")),)
    metric_modules = ("ignite.metrics",)
    parameter_attributes = (("k", "_k"), ("ignore_index", "ignore_index"), ("data_range", "data_range"))
    faults = (
        KnownFault(
            "ignite gathers rows without padding",
            "ignite.metrics.EpochMetric",
            "give every rank the same number of rows before each compute(), or override compute() to gather "
            "them with all_gather_object",
            frozenset({"uneven-rows", "empty-rank"}),
            _with_all_rows,
            _control,
        ),
        KnownFault(
            "ignite cannot load the rows of an EpochMetric into a new instance",
            "ignite.metrics.EpochMetric",
            "save checkpoints only between epochs, or override _load_state_dict_per_rank() to assign the "
            "saved _predictions and _targets",
            frozenset({"checkpoint"}),
            _with_loadable_rows,
            _control,
        ),
    )

    def adapt_dictionary(self, members: Mapping[str, Any], ctx: Context, one_by_one: Any) -> Metric:
        """Make one expression of the members, so that a metric which several share sees each batch once."""
        from ignite.metrics import MetricsLambda

        names = list(members)
        together = MetricsLambda(lambda *values: dict(zip(names, values, strict=True)), *members.values())
        return IgniteAdapter(together)

    def is_left_out(self, value: Any) -> bool:
        return any(base.__module__ == "ignite.engine.engine" for base in type(value).__mro__)

    def transforms(self, metric: Any) -> tuple[str, ...]:
        return ("_output_transform",)

    def batch_to_record(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        # A list is an engine's output here, and not a list of rows.
        return tuple(tuple(one) if isinstance(one, list) else one for one in arguments)

    def batch_for_adapter(self, recorded: tuple[Any, ...]) -> tuple[Any, ...]:
        output = recorded[0]
        return output if isinstance(output, tuple) and len(output) > 1 else recorded
