"""Scenarios on how rows are spread over ranks and batches."""

from .builder import Builders, ScenarioContext, scenario


@scenario(quick=True, at_more_ranks=True, ordinary_rows=True, in_order=True)
def even(context: ScenarioContext) -> Builders:
    """Every rank gets as many rows as the others, but with different values."""
    builder = context.builder()
    for _ in range(context.rounds):
        builder.update()
    yield builder.compute()


@scenario()
def equal_shards(context: ScenarioContext) -> Builders:
    """Every rank gets the very same rows, first alone and then among others. Each copy must count."""
    if context.world_size > 1:
        yield context.builder().same().compute().update().same().compute()
        if context.world_size > 2:  # Two of the ranks have equal states, and a third has not.
            yield context.builder().same().only(0).compute()


@scenario(needs="rows", quick=True)
def rebatched(context: ScenarioContext) -> Builders:
    """Your rows are cut into batches of uneven sizes, and must give the same value as in one batch."""
    return context.builder().rebatched()


@scenario(quick=True, ordinary_rows=True, without_group=True)
def no_group(context: ScenarioContext) -> Builders:
    """The metric runs in one process, in which torch.distributed is not initialised."""
    if context.world_size == 1:
        yield context.builder().epoch().epoch().reset().epoch().under("no-group")


@scenario()
def subgroup(context: ScenarioContext) -> Builders:
    """The ranks form two process groups that each merge on their own, and then one without rank 0."""
    if others := tuple(context.ranks[1:]):
        yield context.builder(groups=((0,), others)).epoch()
        yield context.builder(groups=(others,)).only(*others).compute()


@scenario(needs="rows", quick=True, at_more_ranks=True)
def uneven_rows(context: ScenarioContext) -> Builders:
    """Every rank gets the same number of batches, but the batches differ in size."""
    sizes = [9 + 7 * (rank % 4) for rank in context.ranks]
    for order in (sizes[::-1], sizes):
        yield context.builder().update(order).update([size + 5 for size in order]).compute()
    if context.world_size > 1:  # One row more than the world size divides.
        builder = context.builder().update()
        yield builder.update([builder.size + (rank == 0) for rank in context.ranks]).compute()


@scenario(quick=True)
def uneven_batches(context: ScenarioContext) -> Builders:
    """One rank gets more batches than the others."""
    if context.world_size > 1:
        for busy in (0, context.world_size - 1):
            yield context.builder().update().only(busy).only(busy).compute()


@scenario(quick=True, at_more_ranks=True)
def empty_rank(context: ScenarioContext) -> Builders:
    """A rank gets no batch before compute(), either from the start or after a reset()."""
    if context.world_size > 1:
        yield context.builder().only(*context.ranks[:-1]).compute().update().compute()
        yield context.builder().only(context.ranks[-1]).compute()
        yield context.builder().update().compute().reset().only(0).compute()


@scenario(needs="rows")
def empty_batch(context: ScenarioContext) -> Builders:
    """A batch has no rows. It is a rank's first batch, its last, or its only one."""
    yield context.builder().update(0).update().update(0).compute()
    if context.world_size > 1:
        builder = context.builder()
        yield builder.update([builder.size if rank else 0 for rank in context.ranks]).compute()


@scenario(needs="rows")
def single_row(context: ScenarioContext) -> Builders:
    """Batches have one row: a rank's only batch, all of its batches, or the last of an epoch."""
    builder = context.builder().update(1).compute()
    for _ in range(5):
        builder.update(1)
    yield builder.compute()
    yield context.builder().update().update(1).compute()


@scenario(needs="kind")
def lone_row(context: ScenarioContext) -> Builders:
    """A string is passed without a list. It must be refused or read as one sentence, not as letters."""
    if context.kind.takes_lone_rows and context.definition.known_limits:
        builder = context.builder(mode="without_lists")
        for _ in range(6):
            builder.update(1)
        yield builder.compute()


@scenario(needs="kind")
def sorted_rows(context: ScenarioContext) -> Builders:
    """The dataset is sorted, so each rank and batch gets classes, targets or losses of its own."""
    for sort in context.changes("sorted"):
        builder = context.builder(sort)
        columns = builder.draw(0, 32 * context.world_size)
        for index in range(4 * context.world_size):
            batch = tuple(column[8 * index : 8 * index + 8] for column in columns)
            # No variance at all in the first batch, nor on the first of several ranks.
            constant = index < (4 if context.world_size > 1 else 1) and context.change("constant-target")
            builder.give(index // 4, constant(*batch) if constant else batch)
        yield builder.compute()
