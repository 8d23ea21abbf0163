"""Scenarios on the numbers of classes, rows and batches, where kernels and narrow counters give out."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..program import Columns
from .builder import Draft, Drafts, Setting

_MOST_ELEMENTS = 5_000_000
_MOST_STREAMED_CLASSES = 12
_STALL = 1 << 24
"""From here on, adding 1 to a float32 changes nothing."""
_TRICKLE = 2000
"""Enough single rows for their loss to exceed the tolerance after `_STALL` others."""
_CLASS_RATIOS = {"precision": 0, "recall": -1, "f1": 0, "precision_times_recall": 0}
"""For each metric that divides by a count of mistakes, the class whose ratio `_mistakes` moves."""


def two_classes(setting: Setting) -> Drafts:
    """Two columns of scores, which are not a binary problem's one; also in a square batch."""
    if setting.free_classes and setting.params(2)["num_classes"] == 2:
        yield setting.draft(classes=2).epoch()
        yield setting.draft(classes=2).update(2).update(2).update(2).compute()


def many_classes(setting: Setting) -> Drafts:
    """Widths just past a vector, a warp, a byte and a block of threads, with both outer classes in use."""
    if setting.free_classes:
        for classes in (17, 67, 300, 1031) if setting.smallest else (67, 300):
            yield setting.draft(classes=classes).epoch()


def odd_sizes(setting: Setting) -> Drafts:
    """Batches that fill no whole number of vectors, warps or blocks, with the telling rows at the end."""
    for size in (3, 7, 31, 33, 127, 257, 1031) if setting.smallest else (7, 257):
        yield setting.draft(partial(_telling_tail, setting)).update(size).compute()


def large_batch(setting: Setting) -> Drafts:
    """One batch past 16-bit counters and, for states of fixed size, past a million threads."""
    draft = setting.draft(partial(_telling_tail, setting))
    size = 1_200_007 if setting.smallest and setting.definition.fixed_size else 100_003
    width = 9 if setting.inputs == "examples" else draft.params.get("num_classes", 1)
    yield draft.update(min(size if setting.catalogued else 4099, _MOST_ELEMENTS // width | 1)).compute()


def many_batches(setting: Setting) -> Drafts:
    """Over a thousand updates, past the size of a window or a buffer, where `long-stream` does not apply."""
    if setting.smallest and not _streams(setting):
        # The first and the last batch weigh enough for the loss of either to show.
        telling = partial(_telling_tail, setting)
        draft = setting.draft(telling).update(600).changing(None).update(2, times=550).update(2, times=550)
        yield draft.changing(telling).update(600).compute()


def long_stream(setting: Setting) -> Drafts:
    """Single rows after 2^24 others, which a float32 sum or count no longer takes in."""
    if not (setting.smallest and _streams(setting)):
        return
    draft = setting.draft(classes=2)
    bulk, ballast, *trickles = _stream(setting.inputs, draft.params)
    draft.give(0, bulk, (1 << 16) // len(bulk[0]), times=_STALL >> 16).give(0, ballast, 1 << 16, times=16)
    for rows in trickles:
        # A root halves an error, and a sum of ratios does not lose all of each term.
        draft.give(0, rows, times=_TRICKLE * (2 if setting.inputs == "regression" else 1))
    yield draft.only(*setting.ranks[1:]).compute()
    if setting.definition.name in _CLASS_RATIOS:
        yield _mistakes(setting.draft(classes=2), _CLASS_RATIOS[setting.definition.name])


def _mistakes(draft: Draft, found: int) -> Draft:
    """A count of false positives or negatives shows its error only where it outweighs the hits."""
    classes = draft.params["num_classes"]
    falling = np.linspace(1, 0, classes)[None]
    mistake = falling, np.array([classes - 1])
    hit = (falling[:, ::-1] if found else falling), np.array([found % classes])
    draft.give(0, mistake, 1 << 16, times=_STALL >> 16).give(0, mistake, times=_TRICKLE)
    for rank in draft.setting.ranks:
        draft.give(rank, hit, (1 << 16) // draft.setting.world_size)
    return draft.compute()


def _streams(setting: Setting) -> bool:
    narrow = setting.params(2).get("num_classes", 1) <= _MOST_STREAMED_CLASSES
    return setting.definition.fixed_size and setting.inputs != "examples" and narrow


def _stream(inputs: str, params: dict[str, Any]) -> list[Columns]:
    """The bulk, a sixteenth as much again, and single rows that each move one of the sums alone."""
    classes = params.get("num_classes", 0)
    falling = np.linspace(1, 0, classes)[None]
    batches: list[tuple[Any, ...]]
    if inputs == "classification":
        # The last class is never found, so a macro average hides nothing of the first one's error.
        found, missed, mistaken = (falling, [0]), (falling[:, ::-1], [0]), (falling, [classes - 1])
        batches = [found, mistaken, found, missed, mistaken]
    elif inputs == "probabilities":
        sure = np.eye(classes) / 2 + 0.5 / classes
        batches = [(sure[:2],), (sure[:1],), (np.eye(1, classes),), (np.eye(1, classes),)]
    elif inputs == "weighted":
        batches = [([1.0], [1.0]), ([1.0], [0.5]), ([1.0], [1.0]), ([0.0], [1.0])]
    else:
        batches = [([2.0, 5.0], [1.0, 4.0]), ([2.25], [2.0]), ([4.0], [3.0]), ([4.0], [4.0])]
    return [tuple(map(np.array, batch)) for batch in batches]


def _telling_tail(setting: Setting, *columns: NDArray[Any]) -> Columns:
    """The extremes come last, so that even a maximum shows whether the last rows were read."""
    first = columns[0]
    if setting.inputs in ("regression", "weighted"):
        first[-1] = first.max() + 20
    if setting.inputs == "examples":
        first[-2:] = first.min() / 8, first.max() * 2
    return columns
