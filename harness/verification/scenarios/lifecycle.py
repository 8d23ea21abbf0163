"""Scenarios on the order of constructing, updating, computing and resetting."""

from functools import partial

from .builder import Drafts, Setting
from .changes import scaled, shifted

_RANDOM_SIZES = (None, None, 0, 1, 2, 3, 5, 8, 8, 13, 13, 21, 34)


def compute_twice(setting: Setting) -> Drafts:
    """Computing again, with no update between."""
    yield setting.draft().epoch().compute().compute()


def update_after_compute(setting: Setting) -> Drafts:
    """A running value: every rank updates after each compute."""
    yield setting.draft().update().compute().update().compute().epoch()


def one_rank_updates(setting: Setting) -> Drafts:
    """After a compute only one rank gets more rows, and all compute again."""
    if setting.world_size > 1:
        yield setting.draft().update().compute().only(0).compute().only(setting.ranks[-1]).compute()


def reset(setting: Setting) -> Drafts:
    """Resetting after a compute, without one, before any update, and twice."""
    # What came before the reset is more extreme than what follows, or a stale maximum would not show.
    yield setting.draft(partial(scaled, setting.inputs, 4)).epoch().reset().changing(None).epoch()
    yield setting.draft().reset().update().update().reset().reset().update().compute().reset().epoch()


def two_instances(setting: Setting) -> Drafts:
    """Two instances at once, as for training and validation."""
    draft = setting.draft().update().instance(1).build().update().compute()
    yield draft.instance(0).update().compute().reset().instance(1).update().compute()


def back_to_back(setting: Setting) -> Drafts:
    """A new instance after an old one; also any failure that shows only after another scenario."""
    yield setting.draft().epoch().build(classes=8).epoch()


def random(setting: Setting) -> Drafts:
    """Seeded programs of update, compute and reset, over varied shards, batches and ranges of values."""
    rng = setting.rng
    changes = (
        partial(scaled, setting.inputs, 2.0 ** rng.integers(-4, 0)),
        partial(scaled, setting.inputs, 2.0 ** rng.integers(1, 7 if setting.catalogued else 3)),
        partial(shifted, setting.inputs, float(rng.integers(10))),
    )
    for change in changes:
        draft = setting.draft(change)
        for _ in range(rng.integers(5, 9)):
            draft.update([_RANDOM_SIZES[rng.integers(len(_RANDOM_SIZES))] for _ in setting.ranks])
            for _ in range(rng.choice([0, 0, 1, 1, 2])):
                draft.compute()
            if rng.random() < 0.2:
                draft.reset()
        yield draft.update(int(rng.integers(2, 20))).compute()
