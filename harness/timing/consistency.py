"""Judges the timed values of a metric with no reference, against the same contender in one process."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ..inputs.batch import Batch, Rows
from ..inputs.tensors import float_types, narrowest
from ..launch import Launcher
from ..oracle import OneProcess
from ..oracle.expectations import AnyValue, agree
from ..store import Case, Contender
from ..workloads.repeats import sample_epoch
from .gathering import Expected, is_users, repeated_rows, without_padding
from .outcome import Unjudged, ValueCheck

_MOST_CACHED = 64


@dataclass(frozen=True)
class Value:
    """What a contender computed, kept whole so that it can be compared with another's."""

    inputs: str
    """A digest of all ranks' inputs."""
    numbers: Any
    tolerance: float

    def disagrees(self, other: "Value") -> bool:
        tolerance = 2 * max(self.tolerance, other.tolerance)
        return self.inputs == other.inputs and not agree(self.numbers, other.numbers, tolerance)


class ConsistencyJudge:
    """Serves one case in all its launches. One process runs between turns, and only for new inputs."""

    def __init__(self, launcher: Launcher, case: Case) -> None:
        self.values: dict[str, Value] = {}
        """The first value of each contender that is not random."""
        self.random: set[str] = set()
        self._launcher = launcher
        self._case = case
        self._params = case.params
        self._inputs: dict[int, list[Rows]] = {}
        self._cache: dict[tuple[str, str], Expected] = {}

    def judge(self, contender: Contender, ranks: Sequence[Unjudged | ValueCheck]) -> list[ValueCheck]:
        """Judge each rank's value for one epoch. A rank that has found a fault by itself keeps it."""
        sent = {rank: one for rank, one in enumerate(ranks) if isinstance(one, Unjudged)}
        self._inputs |= {rank: one.inputs for rank, one in sent.items() if one.inputs is not None}
        if len(sent) < len(ranks):
            return [one if isinstance(one, ValueCheck) else ValueCheck("pass") for one in ranks]
        key = contender.label, " ".join(one.digest for one in sent.values())
        if key not in self._cache:
            expected = self._expect(contender, [one.padded_rows for one in sent.values()])
            self._cache = dict(list(self._cache.items())[-_MOST_CACHED:]) | {key: expected}
        expectation = self._cache[key].expectation
        if not expectation.defined:
            return [ValueCheck("error", f"there is no value to compare with: {expectation.undefined}")] * len(
                ranks
            )
        if contender.label not in self.random:
            tolerance = max(expectation.tolerance, contender.tolerance or 0.0)
            self.values.setdefault(contender.label, Value(key[1], sent[0].value, tolerance))
        return [self._cache[key].judge(one.value, contender.tolerance) for one in sent.values()]

    def _expect(self, contender: Contender, padded: list[int]) -> Expected:
        ranks = [[rows.dataset for rows in self._inputs[rank]] for rank in range(self._case.world_size)]
        batches, dtype = _in_turns(ranks), narrowest(float_types(ranks))
        samples = list(map(sample_epoch, ranks)) if is_users(self._case) else []
        repeated = repeated_rows(self._case, sum(padded), samples, dtype)
        with OneProcess(self._launcher, self._case.metric.name, contender) as one_process:
            expectation = one_process.expect(self._params, batches, dtype)
            if expectation.defined and one_process.is_random(self._params, [rows for _, rows in batches]):
                self.random.add(contender.label)
                return Expected(AnyValue(expectation.value), None, repeated)
            unpadded = _in_turns(list(map(without_padding, ranks, padded)))
            true = one_process.expect(self._params, unpadded, dtype) if any(padded) else None
        return Expected(expectation, true, repeated)


def _in_turns(ranks: Sequence[Sequence[Batch]]) -> list[tuple[int, Rows]]:
    """List the batches in the order in which they came, each with its rank."""
    steps = (enumerate(step) for step in zip_longest(*ranks))
    return [
        (rank, Rows.of(batch, split=False)) for step in steps for rank, batch in step if batch is not None
    ]
