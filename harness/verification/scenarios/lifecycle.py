"""Scenarios on how a metric is driven: the order of its calls, exceptions, checkpoints, copies and casts."""

from ..program import Operation
from .builder import Builders, ScenarioContext, scenario

_RANDOM_SIZES = (None, None, 0, 1, 2, 3, 5, 8, 8, 13, 13, 21, 34)


@scenario(quick=True, ordinary_rows=True)
def compute_twice(context: ScenarioContext) -> Builders:
    """compute() is called twice, with no update in between."""
    yield context.builder().epoch().compute().compute()


@scenario(quick=True, ordinary_rows=True)
def update_after_compute(context: ScenarioContext) -> Builders:
    """Every rank goes on updating after each compute(), as for a running value."""
    yield context.builder().update().compute().update().compute().epoch()


@scenario(quick=True, often_hangs=True)
def one_rank_updates(context: ScenarioContext) -> Builders:
    """After a compute(), only one rank gets more rows, and then all ranks compute again."""
    if context.world_size > 1:
        yield context.builder().update().compute().only(0).compute().only(context.ranks[-1]).compute()


@scenario(quick=True, ordinary_rows=True)
def reset(context: ScenarioContext) -> Builders:
    """reset() is called after a compute(), without one, before any update, and twice in a row."""
    # What came before the reset is more extreme than what follows, or a stale maximum would not show.
    yield context.builder(context.kind.scale(4)).epoch().reset().changing(None).epoch()
    yield context.builder().reset().update().update().reset().reset().update().compute().reset().epoch()


@scenario()
def two_instances(context: ScenarioContext) -> Builders:
    """Two instances are used at once, as for training and validation."""
    builder = context.builder().update().instance(1).build().update().compute()
    yield builder.instance(0).update().compute().reset().instance(1).update().compute()


@scenario()
def back_to_back(context: ScenarioContext) -> Builders:
    """A new instance follows an old one. A failure that needs an earlier scenario is listed here too."""
    yield context.builder().epoch().build(classes=8).epoch()


@scenario(quick=True)
def forward(context: ScenarioContext) -> Builders:
    """Batches go through forward(), alone and mixed with update(). What forward() returns is judged too."""
    yield context.builder().forward().forward().forward().compute()
    yield (
        context.builder()
        .update()
        .forward()
        .update()
        .compute()
        .forward()
        .compute()
        .reset()
        .forward()
        .compute()
    )


@scenario()
def after_exception(context: ScenarioContext) -> Builders:
    """A call raises, and the caller goes on. The rows that came before it must still count."""
    yield context.builder().update().refused("refused", forward=True).update().compute()
    for mode in ("refused", "refused_none", "refused_shapes"):
        yield context.builder().update().refused(mode).update().compute()
    if context.world_size == 1:  # With more ranks, an exception on one of them may leave the others waiting.
        yield context.builder().update(1).apply("failed_compute").update().compute()


@scenario()
def checkpoint(context: ScenarioContext) -> Builders:
    """The state is saved in mid-stream and loaded into a new instance. Then both instances get more rows."""
    return _two_from_one(context, "checkpoint")


@scenario()
def copied(context: ScenarioContext) -> Builders:
    """The metric is deep-copied or pickled in mid-stream. Then the copy and the original get other rows."""
    yield from _two_from_one(context, "deep_copy")
    yield from _two_from_one(context, "pickled")


@scenario()
def cast(context: ScenarioContext) -> Builders:
    """The model that holds the metric is cast to half precision, which must not narrow the metric's state."""
    for operation in ("cast_to_bfloat16", "cast_to_float16"):
        yield context.builder().update().apply(operation).update(4099).update(9, times=40).compute()


def _two_from_one(context: ScenarioContext, operation: Operation) -> Builders:
    builder = context.builder().update().update().apply(operation, into=1)
    builder.instance(1).compute().update().compute().instance(0).update().compute()
    yield builder.instance(1).reset().update().compute()
    yield context.builder().update().compute().apply(operation).update().compute()


@scenario()
def random(context: ScenarioContext) -> Builders:
    """Seeded random sequences of update(), compute() and reset(), on batches of varied sizes and values."""
    rng = context.rng
    changes = (
        context.kind.scale(2.0 ** rng.integers(-4, 0)),
        context.kind.scale(2.0 ** rng.integers(1, 7 if context.definition.known_limits else 3)),
        context.kind.shift(float(rng.integers(10))),
    )
    for change in changes:
        builder = context.builder(change)
        for _ in range(rng.integers(5, 9)):
            builder.update([_RANDOM_SIZES[rng.integers(len(_RANDOM_SIZES))] for _ in context.ranks])
            for _ in range(rng.choice([0, 0, 1, 1, 2])):
                builder.compute()
            if rng.random() < 0.2:
                builder.reset()
        yield builder.update(int(rng.integers(2, 20))).compute()
