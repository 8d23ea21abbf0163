"""Has the timed values of a metric with no reference judged against the same contender in one process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ..inputs.batch import Batch, Rows
from ..inputs.tensors import float_types, narrowest
from ..judge.differences import Place, elements_at, largest_differences
from ..judge.evaluation import Evaluation, Judge
from ..judge.expectation import agree
from ..judge.finding import Finding, of_all_ranks
from ..judge.one_process import OneRank
from ..judge.randomness import union
from ..judge.row_order import in_turns
from ..judge.values import LeftOut, without
from ..launch import Launcher
from ..plugins.building import builder
from ..store import Case, Contender, Verdict
from ..store.verdict import THE_BASE
from ..workloads.repeats import sample_epoch
from .gathering import Expected, is_users, repeated_rows, without_padding
from .outcome import Unjudged

_MOST_CACHED = 64
_OF_ONE_EPOCH = ("rank_values", "expected", "unpadded", "padding_error")


@dataclass(frozen=True)
class Value:
    """What a contender computed, kept whole so that it can be compared with another's."""

    inputs: str
    """A digest of all ranks' inputs."""
    value: Any
    tolerance: float
    left_out: LeftOut
    finding: Finding
    """What the judge said of it."""

    def disagrees(self, other: "Value") -> bool:
        tolerance = 2 * max(self.tolerance, other.tolerance)
        return self.inputs == other.inputs and not agree(*self._comparable(other), tolerance)

    def differs_most(self, other: "Value") -> list[Place]:
        return largest_differences(*self._comparable(other)) if self.disagrees(other) else []

    def _comparable(self, other: "Value") -> tuple[Any, Any]:
        left_out = union(self.left_out, other.left_out)
        return without(self.value, left_out), without(other.value, left_out)


def with_disagreements(
    verdicts: Mapping[str, Verdict], values: Mapping[str, Value], on_base: Mapping[str, Value]
) -> list[Verdict]:
    """Mark each contender whose value is not another's, or not its own on the base of a check.

    A workload may give other batches in each round, so a verdict gets the values that were compared.
    """
    places = [place for one, other in combinations(values.values(), 2) for place in one.differs_most(other)]
    marked = dict(verdicts)
    for label, value in values.items():
        others = {**values, THE_BASE: on_base[label]} if label in on_base else values
        changes = {name: getattr(value.finding, name) for name in _OF_ONE_EPOCH}
        changes["disagrees_with"] = [name for name, other in others.items() if value.disagrees(other)]
        changes["elements"] = elements_at(value.value, places)
        marked[label] = verdicts[label].model_copy(update=changes)
    return list(marked.values())


class ConsistencyCheck:
    """Serves one case in all its launches. One process runs between turns, and only for new inputs."""

    def __init__(self, launcher: Launcher, case: Case) -> None:
        self.values: dict[str, Value] = {}
        """The first value of each contender."""
        self._launcher = launcher
        self._case = case
        self._inputs: dict[int, list[Rows]] = {}
        self._cache: dict[tuple[str, str], Expected] = {}

    def findings(self, contender: Contender, ranks: Sequence[Unjudged | Finding]) -> list[Finding]:
        """Judge each rank's value for one epoch. A rank that has found a fault by itself keeps it."""
        sent = {rank: one for rank, one in enumerate(ranks) if isinstance(one, Unjudged)}
        self._inputs |= {rank: one.inputs for rank, one in sent.items() if one.inputs is not None}
        if len(sent) < len(ranks):
            return [one if isinstance(one, Finding) else Finding("pass") for one in ranks]
        key = contender.label, " ".join(one.digest for one in sent.values())
        if key not in self._cache:
            expected = self._expect(contender, [one.padded_rows for one in sent.values()])
            self._cache = dict(list(self._cache.items())[-_MOST_CACHED:]) | {key: expected}
        expectation = self._cache[key].expectation
        if not expectation.defined:
            return [
                Finding("error", reason=f"there is no value to compare with: {expectation.undefined}")
            ] * len(sent)
        found = [self._cache[key].judge(one.value) for one in sent.values()]
        first = Value(key[1], sent[0].value, expectation.widest, expectation.left_out, of_all_ranks(found))
        self.values.setdefault(contender.label, first)
        return found

    def _expect(self, contender: Contender, padded: list[int]) -> Expected:
        case = self._case
        ranks = [[rows.dataset for rows in self._inputs[rank]] for rank in range(case.world_size)]
        samples = list(map(sample_epoch, ranks)) if is_users(case) else []
        repeated = repeated_rows(case, sum(padded), samples, narrowest(float_types(ranks)))
        unpadded = _dealt(list(map(without_padding, ranks, padded))) if any(padded) else None
        given = Evaluation(_dealt(ranks), params=case.params, unpadded=unpadded)
        with OneRank(builder(case.metric.name, contender), self._launcher) as one_process:
            judge = Judge(one_process, tolerance=contender.tolerance)
            judge.find_left_out(case.params, [rows for _, rows in given.batches])
            return Expected(*judge.expectations(given), repeated_rows=repeated)


def _dealt(ranks: Sequence[Sequence[Batch]]) -> list[tuple[int, Rows]]:
    return in_turns({rank: [Rows.of(one, split=False) for one in own] for rank, own in enumerate(ranks)})
