"""Scenarios on how rows are spread over ranks and batches."""

import numpy as np

from .builder import Drafts, Setting


def even(setting: Setting) -> Drafts:
    """Equal batches on every rank, from distributions that differ."""
    yield setting.draft().update().epoch()


def no_group(setting: Setting) -> Drafts:
    """One process, in which torch.distributed is not initialised."""
    if setting.world_size == 1:
        draft = setting.draft().epoch().epoch().reset().epoch()
        draft.joined = False
        yield draft


def subgroup(setting: Setting) -> Drafts:
    """Two process groups that merge apart; then one that merges while rank 0 stands by."""
    if others := tuple(setting.ranks[1:]):
        yield setting.draft(groups=((0,), others)).epoch()
        yield setting.draft(groups=(others,)).only(*others).compute()


def uneven_rows(setting: Setting) -> Drafts:
    """As many batches on every rank, of different sizes."""
    sizes = [9 + 7 * (rank % 4) for rank in setting.ranks]
    for order in (sizes[::-1], sizes):
        yield setting.draft().update(order).update([size + 5 for size in order]).compute()


def uneven_batches(setting: Setting) -> Drafts:
    """More batches on one rank than on the others."""
    if setting.world_size > 1:
        for busy in (0, setting.world_size - 1):
            yield setting.draft().update().only(busy).only(busy).compute()


def empty_rank(setting: Setting) -> Drafts:
    """Ranks that get no batch before a compute: from the start, and after a reset."""
    if setting.world_size > 1:
        yield setting.draft().only(*setting.ranks[:-1]).compute().update().compute()
        yield setting.draft().only(setting.ranks[-1]).compute()
        yield setting.draft().update().compute().reset().only(0).compute()


def empty_batch(setting: Setting) -> Drafts:
    """Batches of no rows: first, last, and as all that a rank gets."""
    yield setting.draft().update(0).update().update(0).compute()
    if setting.world_size > 1:
        draft = setting.draft()
        yield draft.update([draft.size if rank else 0 for rank in setting.ranks]).compute()


def single_row(setting: Setting) -> Drafts:
    """Batches of one row, from a single one a rank upwards, and as the end of an epoch."""
    draft = setting.draft().update(1).compute()
    for _ in range(5):
        draft.update(1)
    yield draft.compute()
    yield setting.draft().update().update(1).compute()


def sorted_rows(setting: Setting) -> Drafts:
    """An unshuffled dataset: each rank and batch gets its own classes, targets or losses."""
    key = {"classification": 1, "regression": 1, "examples": 0}.get(setting.inputs)
    if key is None:
        return
    draft = setting.draft()
    columns = draft.draw(0, 32 * setting.world_size)
    batches = np.split(np.argsort(columns[key], kind="stable"), 4 * setting.world_size)
    if setting.inputs == "regression":
        # No variance at all in the first batch, nor on the first of several ranks.
        columns[key][np.concatenate(batches[: 4 if setting.world_size > 1 else 1])] = 1.0
    for index, rows in enumerate(batches):
        draft.give(index // 4, tuple(column[rows] for column in columns))
    yield draft.compute()
