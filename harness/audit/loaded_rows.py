"""Works out which rows of one dataset the ranks' DataLoaders delivered in a pass."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from ..inputs.samples import Samples, changes, joined
from .events import Origin
from .logs import RecordedJob, read_value

Indices = NDArray[np.int64]

_OWN_DATASETS = "each rank has a dataset of its own"


class Untraceable(Exception):
    """The rows of an update cannot be matched with those of a dataset. The message says why."""


@dataclass
class LoadedRows:
    """A table of every delivered row. A *place* is a position in it."""

    indices: Indices
    """Each row's index in the dataset."""
    samples: Samples
    batches: dict[int, list[Indices]]
    """The places in each batch of each rank."""
    size: int
    """The dataset's length."""
    complete: bool
    least_chosen: int | None
    """If the script may have chosen rows: how many must be missing to be taken for its choice."""

    @property
    def distinct(self) -> int:
        return len(np.unique(self.indices))

    @property
    def repeats(self) -> int:
        return len(self.indices) - self.distinct

    @property
    def padding(self) -> NDArray[np.bool_]:
        """Whether each place repeats an earlier one. If as many as half do, that is not padding."""
        repeated = np.full(len(self.indices), self.repeats < self.distinct)
        repeated[np.unique(self.indices, return_index=True)[1]] = False
        return repeated

    @property
    def step(self) -> int:
        """The most rows that all ranks get in one step."""
        return sum(max(map(len, of_rank), default=0) for of_rank in self.batches.values())


def loaded_rows(job: RecordedJob, origin: Origin | None) -> LoadedRows:
    """Raise `Untraceable` unless the ranks read one dataset by its indices."""
    if stopped := next((log.stopped[None] for log in job.ranks.values() if None in log.stopped), None):
        raise Untraceable(f"the DataLoaders' rows were not recorded ({stopped})")
    passes = {rank: log.passes[origin] for rank, log in job.ranks.items() if origin in log.passes}
    if not passes:
        raise Untraceable("they did not come from a DataLoader")
    read = {rank: list(map(read_value, one.batches)) for rank, one in passes.items()}
    sizes = {one.start.size for one in passes.values()}
    if None in sizes or any(indices is None for batches in read.values() for indices, _ in batches):
        raise Untraceable("the DataLoader does not deliver rows by index, as with an IterableDataset")
    subsets = {rank: read_value(one.start.subsets) for rank, one in passes.items()}
    if len(sizes) > 1 or len({len(layers) for layers in subsets.values()}) > 1:
        raise Untraceable(_OWN_DATASETS)

    # A Subset that differs between the ranks is a shard. The dataset is the first layer that they share.
    layers = list(zip(*subsets.values(), strict=True))
    differing = [
        at for at, layer in enumerate(layers) if not all(np.array_equal(layer[0], one) for one in layer)
    ]
    depth = max(differing, default=-1) + 1
    indices: list[Indices] = []
    samples, batches = [], {}
    for rank, of_rank in read.items():
        edges = accumulate((len(batch) for batch, _ in of_rank), initial=sum(map(len, indices)))
        batches[rank] = [np.arange(start, end) for start, end in pairwise(edges)]
        for batch, sampled in of_rank:
            for subset in subsets[rank][:depth]:
                batch = subset[batch]
            indices.append(batch)
            samples.append(sampled)

    starts = [one.start for one in passes.values()]
    batch_size = max(map(len, indices)) if any(start.drop_last for start in starts) else 1
    rows = LoadedRows(
        np.concatenate(indices),
        joined(samples),
        batches,
        len(layers[depth][0]) if depth < len(layers) else sizes.pop() or 0,
        all(one.complete for one in passes.values()),
        job.world_size * batch_size if depth or any(start.selects for start in starts) else None,
    )
    _require_one_dataset(rows)
    return rows


def _require_one_dataset(rows: LoadedRows) -> None:
    """Ranks that read the same indices may each hold a shard of their own. Only the content can tell."""
    places = [np.concatenate(batches) for batches in rows.batches.values() if batches]
    shared, counts = np.unique(
        np.concatenate([np.unique(rows.indices[of_rank]) for of_rank in places]), return_counts=True
    )
    if len(places) < 2 or ((counts == len(places)).sum() < len(shared) / 2 and rows.complete):
        return
    _, first, inverse = np.unique(rows.indices, return_index=True, return_inverse=True)
    if not np.array_equal(rows.samples, rows.samples[first[inverse]]):
        raise Untraceable(
            "the same index gives different rows on different ranks, as if each had a dataset of its own"
        )
    if rows.repeats and not changes(rows.samples):
        raise Untraceable(
            "the ranks read the same indices, and the rows are too alike to show whether they share one "
            "dataset"
        )
