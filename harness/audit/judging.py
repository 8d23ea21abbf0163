"""Finds the rows that explain the values of one evaluation, and so the cause of a value that is wrong."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ..judge.expectation import EXACT, Expectation, agree
from ..judge.finding import Finding
from ..judge.values import entries, is_readable
from ..libraries import library_of
from ..report.wording import as_sentences, listed
from ..store import plain
from .evaluations import RecordedEvaluation
from .events import Computed
from .logs import RecordedJob, read_value
from .pass_facts import in_training_mode, models_differ
from .replay import NoValue, Replay, Selection, only_rank, together
from .tracing import SAME_ROWS, RowTrace, as_given, held_fault, trace_rows

NOT_MERGED, MERGED_WRONGLY = "not-merged", "merged-wrongly"
_COPIES_DIFFER = (
    "the copies of a repeated row differ from each other, as they do with dropout or random crops"
)
_MERGED_RIGHTLY = (
    "the ranks were merged correctly, though: one process gives the same value on the rows that the metric "
    "got"
)
_GPU_ROUNDING = 1e-2
"""How much a network or a top k within a metric may differ between a GPU and the CPU that replays it."""


_WhichRows = Literal["once", "given"] | int
"""Every row once, all the rows that the ranks were given, or those of one rank."""


class Explanation(NamedTuple):
    """Rows that a rank's value may be the value of, and what is wrong if it is."""

    rows: Selection
    faults: dict[str, str]


def not_judged(*why: str, **fields: Any) -> Finding:
    """Each reason becomes a sentence."""
    return Finding("skipped", reason=f"not judged: {as_sentences(*why)}", **fields)


def wrong(faults: Mapping[str, str], **fields: Any) -> Finding:
    """Make the finding of these faults, each a cause with its sentence."""
    cause, *others = faults
    return Finding("wrong", reason=as_sentences(*faults.values()), cause=cause, other_causes=others, **fields)


@dataclass
class ComputedValue:
    """The values that the ranks got from one round of `compute()` calls."""

    values: dict[int, Any]
    at: dict[int, int]
    """The place of each rank's call."""
    finding: Finding | None
    """None for a value that is not judged on purpose, as a rank's own beside the merged one."""
    row_faults: Mapping[str, str]
    """What is wrong with the rows, however the ranks are merged."""
    doubt: str = ""
    """Why the predictions themselves may be wrong, so that no number from them passes."""
    unmerged: Finding | None = None
    """For a rank's own value beside merged ones: the finding if the script reports it and none of those."""
    merged: list["ComputedValue"] = field(default_factory=list)


@dataclass
class HeldRows:
    """What replaying a metric with the rows that it still held has shown.

    That is done once for a metric. Doing it in every epoch would replay all earlier epochs each time.
    """

    were_counted: bool = False
    why_not_known: str = ""
    remarked: bool = False


class EvaluationAudit:
    def __init__(
        self,
        job: RecordedJob,
        evaluation: RecordedEvaluation,
        note: Callable[[str], None],
        held: HeldRows | None = None,
    ) -> None:
        self._job, self._evaluation, self._note, self._held = job, evaluation, note, held or HeldRows()
        traces = {source: trace_rows(job, evaluation, own) for source, own in evaluation.updates.items()}
        self.given = {source: as_given(own) for source, own in evaluation.updates.items()}
        once = {source: trace.once for source, trace in traces.items() if trace.once is not None}
        self.once = once if len(once) == len(traces) else None
        self._trace = RowTrace(
            None,
            list(dict.fromkeys(fact for trace in traces.values() for fact in trace.known)),
            {cause: text for trace in traces.values() for cause, text in trace.faults.items()},
            set.intersection(*(trace.whole for trace in traces.values())),
            any(trace.copies_differ for trace in traces.values()),
            max(trace.datasets for trace in traces.values()),
        )
        self._expectations: dict[_WhichRows, Expectation] = {}
        self.remarks: dict[str, str] = {}
        """What to add about a right value, by topic. Each follows the metric's name."""

    def computed_values(self) -> list[ComputedValue]:
        """Judge each different answer. A local value beside a merged one is what the script asked for."""
        found = [self.value(values, at, views) for views, values, at in _rounds(self._evaluation)]
        own = [one for one in found if one.finding and one.finding.cause == NOT_MERGED]
        merged = [one for one in found if one.finding and one.finding.cause != NOT_MERGED]
        if any(
            one.finding and (one.finding.status != "skipped" or one.finding.merge_checked) for one in merged
        ):
            for one in own:
                one.finding, one.unmerged, one.merged = None, one.finding, merged
        return found

    def value(
        self, values: dict[int, Any], at: dict[int, int], views: Mapping[str, Computed]
    ) -> ComputedValue:
        try:
            finding = self._judge(Replay(self._job, self.given, views, self._note), values)
        except NoValue as why:
            finding = not_judged(str(why), *self._trace.faults.values())
        shown = [plain(values.get(rank)) for rank in range(self._job.world_size)]
        finding = replace(self._unless_in_doubt(finding), rank_values=shown)
        return ComputedValue(values, at, finding, self._trace.faults, self._doubt)

    def derived(self, rank: int, fits: Callable[[Expectation], bool], fault: dict[str, str]) -> Finding:
        """Judge a number that was made from the values of single batches.

        `fits` tells whether the number meets an expectation, and `fault` is what is wrong if it meets none.
        """
        faults = self._trace.faults
        try:
            if self.once and fits(self._expect("once")):
                return self._unless_in_doubt(Finding("pass"))
            if rank in self._trace.whole:
                faults = {cause: text for cause, text in faults.items() if cause != SAME_ROWS}
            if not fits(self._expect("given")):
                if not fits(self._expect(rank)):
                    faults = fault | faults
                elif rank not in self._trace.whole:
                    faults = {NOT_MERGED: _not_merged([rank])} | faults
        except NoValue as why:
            return not_judged(str(why))
        if not faults:
            return not_judged(*self._trace.known or ["the recorded rows do not explain the number"])
        return wrong(faults)

    def true_value(self) -> Any:
        """Return what the source computes on every row once, or None if that is not known."""
        with suppress(NoValue):
            return self._expect("once").value if self.once else None
        return None

    def _expect(self, which: _WhichRows) -> Expectation:
        if which not in self._expectations:
            if isinstance(which, int):
                rows = only_rank(self.given, which)
            else:
                rows = self.once if which == "once" and self.once else self.given
            self._expectations[which] = Replay(self._job, self.given, {}, self._note).expect(rows)
        return self._expectations[which]

    @cached_property
    def _doubt(self) -> str:
        """A replay gives the metric the same predictions again, and so cannot tell how they were made."""
        for origin in filter(None, self._evaluation.passes):
            if how := models_differ(self._job, origin) or in_training_mode(self._job, origin):
                return f"every row counts once, but the predictions themselves may be wrong, because {how}"
        return ""

    def _unless_in_doubt(self, finding: Finding) -> Finding:
        if finding.status == "pass" and self._doubt:
            return not_judged(self._doubt, merge_checked=self._job.world_size > 1)
        return finding

    def _judge(self, replay: Replay, values: dict[int, Any]) -> Finding:
        if not self._evaluation.matched:
            raise NoValue(
                "the ranks reset the metric at different points, so the audit cannot tell which of their "
                "updates belong together"
            )
        if not (values := self._results(values)):
            raise NoValue("the metric's compute() returned no number")
        once, known = self.once, self._trace.known
        differ = self._trace.copies_differ
        if once and differ and not all(_matches(replay, once, one, exactly=True) for one in values.values()):
            once, known = None, [_COPIES_DIFFER]
        faults = self._faults(replay, once, values)
        if once is None:
            if faults:
                unknown = f"the true value is not known: {'; '.join(known)}"
                return replace(wrong(faults), reason=as_sentences(*faults.values(), unknown))
            if self._job.world_size == 1:
                return not_judged(*known)
            return not_judged(*known, _MERGED_RIGHTLY, merge_checked=True)
        finding = replay.judge(once, values)
        if faults:
            return wrong(faults, error=finding.error, expected=finding.expected, left_out=finding.left_out)
        self._remark(replay, next(iter(values.values())))
        return replace(finding, status="pass", reason="", first_rank=None)

    def _faults(self, replay: Replay, once: Selection | None, values: dict[int, Any]) -> dict[str, str]:
        """Find what is wrong with the ranks' values, if anything: each cause, with a sentence."""
        given = Explanation(self.given, self._trace.faults)
        found = {rank: self._explain(replay, once, given, rank, values) for rank in values}
        if all(found.values()) or not self._evaluation.held:
            return self._faults_of(replay, given, found, values)
        faults = held_fault(self._evaluation) | self._trace.faults
        if self._held.why_not_known:
            raise NoValue(self._held.why_not_known)
        if self._held.were_counted:
            return faults
        given = Explanation(self._with_held(), faults)
        found = {rank: self._explain(replay, once, given, rank, values) for rank in values}
        try:
            faults = self._faults_of(replay, given, found, values)
        except NoValue as why:
            self._held.why_not_known = str(why)
            raise
        self._held.were_counted = True
        return faults

    def _with_held(self) -> Selection:
        held = {source: as_given(updates) for source, updates in self._evaluation.held.items()}
        return {
            source: {
                rank: held[source].get(rank, []) + own.get(rank, []) for rank in sorted({*own, *held[source]})
            }
            for source, own in self.given.items()
        }

    def _faults_of(
        self, replay: Replay, given: Explanation, found: dict[int, Explanation | None], values: dict[int, Any]
    ) -> dict[str, str]:
        faults = {cause: text for one in found.values() if one for cause, text in one.faults.items()}
        if local := [rank for rank, one in found.items() if one and NOT_MERGED in one.faults]:
            faults[NOT_MERGED] = _not_merged(local)
        if unexplained := [values[rank] for rank, one in found.items() if not one]:
            difference = replay.judge(given.rows, {0: unexplained[0]})
            self._require_comparable(replay, given.rows, difference.error)
            text = (
                "the same metric gives another value in one process on exactly the same rows: "
                f"{difference.reason}"
            )
            faults = {MERGED_WRONGLY: text} | faults | given.faults
        return faults

    def _results(self, values: dict[int, Any]) -> dict[int, Any]:
        """Leave out the ranks that got no number, and, if rank 0 has all the rows, those that have none."""
        fed = {rank for updates in self._evaluation.updates.values() for rank in updates}
        ranks = fed if 0 in self._trace.whole & values.keys() else values.keys()
        return {rank: value for rank, value in values.items() if rank in ranks and is_readable(value)}

    def _explain(
        self, replay: Replay, once: Selection | None, merged: Explanation, rank: int, values: dict[int, Any]
    ) -> Explanation | None:
        """Find the rows that give a rank's value. An exact match goes before one within the tolerance.

        One repeated row in 50,000 moves a value by less than the tolerance, and is found all the same.
        """
        faults, own = merged.faults, only_rank(merged.rows, rank)
        # Ranks that agree without merging have the same rows, even where those cannot be traced.
        agreed = len(values) > 1 and all(agree(values[rank], other, EXACT) for other in values.values())
        if rank in self._trace.whole or (agreed and once is None):
            candidates = [
                Explanation(own, {key: text for key, text in faults.items() if key != SAME_ROWS}),
                merged,
            ]
        else:
            candidates = [merged, Explanation(own, {NOT_MERGED: ""} | faults)]
        candidates[:0] = [Explanation(once, {})] if once else []
        replay.run(once or merged.rows)
        for exactly in (True, False):
            for candidate in candidates:
                if _matches(replay, candidate.rows, values[rank], exactly=exactly):
                    return candidate
        return None

    def _require_comparable(self, replay: Replay, rows: Selection, error: float | None) -> None:
        """Raise `NoValue` if a difference from one process, with no cause in the rows, may be no fault."""
        job, sources = self._job, self._evaluation.updates
        excuses = [log.unrecorded.get(source, "") for log in job.ranks.values() for source in sources]
        excuses.append(replay.instability(rows))
        if any(map(_keeps_world_size, replay.parts)):
            excuses.append("the metric keeps the world size, which is different in one process")
        if len(self._evaluation.ranks) < job.world_size:
            excuses.append("the metric may hold rows from ranks on which the audit did not see it")
        if job.world_size == 1:
            excuses.append(
                "something other than update() must have changed the metric's state, such as a write to a "
                "tensor that it holds"
            )
        near = (
            any(job.built(source).gpu for source in sources) and error is not None and error < _GPU_ROUNDING
        )
        has_counts = any(one.dtype.kind in "iu" for one in entries(replay.run(rows).value).values())
        if near and not has_counts and replay.run(rows, probed=True).differs_on_gpus:
            excuses.append(
                "the metric multiplies matrices or takes a top k, where a GPU rounds or breaks ties "
                "differently"
            )
        if excuse := next(filter(None, excuses), None):
            raise NoValue(
                f"one process gives another value on the same rows. That may be no fault, because {excuse}"
            )

    def _remark(self, replay: Replay, value: Any) -> None:
        if (datasets := self._trace.datasets) > 1:
            self.remarks["datasets"] = (
                f"was judged on {datasets} datasets together, because the script did not reset it between "
                "them. If it is meant for only one of them, its value is wrong."
            )
        faults = {} if self._trace.copies_differ else dict(self._trace.faults)
        if not all(library_of(part).merges_ranks(part) for part in replay.parts):
            faults.pop(SAME_ROWS, None)
        rows: Selection = self.given
        if self._evaluation.held and not self._held.remarked:
            rows, faults, self._held.remarked = self._with_held(), held_fault(self._evaluation) | faults, True
        if faults and _matches(replay, rows, value, exactly=False):
            for cause, text in faults.items():
                self.remarks[cause] = (
                    f"has the right value, although {text}. That could make a count or a sum wrong."
                )


def _not_merged(ranks: list[int]) -> str:
    who = f"rank {ranks[0]}" if len(ranks) == 1 else f"each of ranks {listed(map(str, ranks), 4)}"
    return f"the ranks' results are not merged, so {who} has the value of its own rows only"


def _keeps_world_size(metric: Any) -> bool:
    """Look for it in the metric's attributes, and in the globals and the closure of its `compute()`."""
    names = dict(getattr(metric, "__dict__", {}))
    if inspect.isfunction(compute := getattr(type(metric), "compute", None)):
        found = inspect.getclosurevars(inspect.unwrap(compute))
        names |= {**found.globals, **found.nonlocals}
    sizes = (value for name, value in names.items() if "world" in name.lower())
    settings = (getattr(value, "__dict__", {}).get("world_size") for value in names.values())
    return any(type(size) is int and size > 1 for size in (*sizes, *settings))


def _matches(replay: Replay, rows: Selection, value: Any, *, exactly: bool) -> bool:
    try:
        return replay.judge(rows, {0: value}, exactly=exactly).status == "pass"
    except NoValue:
        return False


def _rounds(
    evaluation: RecordedEvaluation,
) -> Iterator[tuple[dict[str, Computed], dict[int, Any], dict[int, int]]]:
    """Pair the ranks' computes, counted from the last. Yield what computed, and each rank's value and place.

    Lightning computes the parts of a collection one by one. Those are one round, named by their classes.
    """
    by_rank = {rank: _rounds_of_a_rank(calls) for rank, calls in sorted(evaluation.computes.items())}
    for back in range(max(map(len, by_rank.values())), 0, -1):
        calls = {rank: own[-back] for rank, own in by_rank.items() if len(own) >= back}
        for names in dict.fromkeys(map(frozenset, calls.values())):
            alike = {rank: own for rank, own in calls.items() if own.keys() == names}
            views = max(alike.values(), key=lambda own: all(call.sources for call in own.values()))
            yield (
                views,
                {
                    rank: together({name: read_value(call.value) for name, call in own.items()})
                    for rank, own in alike.items()
                },
                {rank: min(call.at for call in own.values()) for rank, own in alike.items()},
            )


def _rounds_of_a_rank(calls: list[Computed]) -> list[dict[str, Computed]]:
    labels = Counter(label for label, _ in {(call.label, call.part) for call in calls if call.part})
    rounds: list[dict[str, Computed]] = []
    for call in calls:
        name = "" if not call.part else call.label if labels[call.label] == 1 else f"{call.label} {call.part}"
        if not rounds or not name or "" in rounds[-1] or name in rounds[-1]:
            rounds.append({})
        rounds[-1][name] = call
    return rounds
