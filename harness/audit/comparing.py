"""Judges each number that a script reported by the values that it had in the reruns.

A right evaluation gives the same number in one process, and in other batches. Two runs are compared only
where nothing else has changed: the script repeats itself, the weights are the same, and the loop is whole.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from ..judge.expectation import RELATIVE
from ..judge.finding import Finding
from ..report.units import counted
from ..store import plain
from .events import Batching, Fingerprint, Model, Origin
from .judging import not_judged
from .logs import RecordedJob, RecordedPass
from .numbers import PRINTED, NumberKey, ReportedNumber
from .pass_facts import MODELS_DIFFER, PassFacts, describe_same_sequences, pass_facts
from .rounding import Closeness, Rounding
from .tracing import DROPPED, REPEATED

DEPENDS_ON_RANKS, DEPENDS_ON_BATCH_SIZE = "depends-on-ranks", "depends-on-batch-size"

_AGREES = "the reruns agree, so it depends on neither ranks nor batches. That does not show that it is right"
_AGREES_ALONE = (
    "the reruns agree, so it does not depend on the batches. That does not show that it is right, "
    "or that it would be the same on several ranks"
)
_UNCUT: dict[Batching, str] = {
    "dataset": "the dataset makes them",
    "sampler": "they have one row each, or the loader also trains",
    "size": "the loader also trains, or makes its batches in a way of its own",
}
_RANK_NAME = re.compile(r"(rank|gpu|process|worker)\W*\d+", re.IGNORECASE)
_OWN_VALUE = re.compile(r"rank|local|shard|gpu|process|worker|node", re.IGNORECASE)
_PEEK_BATCHES = 2
"""A script that looks at one batch reads this many, if its loader reads ahead."""
_MOST_SHIFT = 3
"""A row that is repeated or dropped rarely moves a mean by more than this many rows' share of its range."""


class CannotJudge(Exception):
    """The message says why."""


class Fault(NamedTuple):
    """A fact of a pass that may be why a number moves."""

    cause: str
    text: str
    share: float = 1.0
    """The share of the rows that it concerns."""


class ScriptRun:
    """One of the runs, with the numbers that it reported."""

    def __init__(
        self, name: str, jobs: list[RecordedJob], numbers: Iterable[ReportedNumber], failure: str = ""
    ) -> None:
        self.name, self.jobs, self.failure = name, jobs, failure
        """`failure` says why the run is of no use, if it has failed or was not made."""
        self.numbers = list(numbers)
        self.facts = cache(lambda job, origin: pass_facts(jobs[job], origin))
        self._series: dict[object, list[ReportedNumber]] = defaultdict(list)
        for number in self.numbers:
            for name_of_series in _series_names(number):
                self._series[number.rank, name_of_series].append(number)
        self._positions = {
            (id(number), name): at
            for name, series in self._series.items()
            for at, number in enumerate(series)
        }

    def counterpart(self, number: ReportedNumber, run: "ScriptRun", rank: int) -> ReportedNumber | None:
        """Find what a rank of this run reported in place of a number of `run`."""
        for name in _series_names(number):
            ours, theirs = self._series.get((rank, name), []), run._series[number.rank, name]
            if len(ours) == len(theirs):
                return ours[run._positions[id(number), (number.rank, name)]]
        return None


def _series_names(number: ReportedNumber) -> list[tuple[str, ...]]:
    """Numbers are matched in their order: among those of one label or, failing that, of one line too."""
    label = _RANK_NAME.sub("rank", number.label)
    return [(number.channel, label), (number.channel, label, number.place)]


class Runs(NamedTuple):
    given: ScriptRun
    one_process: ScriptRun
    """It is `given`, if that has one process."""
    recut: ScriptRun
    given_again: ScriptRun


@dataclass
class Comparisons:
    findings: dict[NumberKey, Finding] = field(default_factory=dict)
    per_rank: set[NumberKey] = field(default_factory=set)
    """The numbers that are one rank's part of a value which the script also reports merged."""


class Observed:
    """A number in one run, with the passes that it follows."""

    def __init__(self, run: ScriptRun, number: ReportedNumber) -> None:
        self.run, self.number, self.value = run, number, number.value
        self.job = job = run.jobs[number.job] if run.jobs else RecordedJob(1, {})
        evaluations = [origin for origin, purpose in job.purposes.items() if purpose == "evaluation"]
        passes = {origin: self._recorded(origin) for origin in number.passes or evaluations}
        self.passes = _without_peeks({origin: one for origin, one in passes.items() if one})
        if not self.passes:
            raise CannotJudge(f"no pass over a DataLoader was seen before it in the run {run.name}")
        self.facts: list[PassFacts] = [run.facts(number.job, origin) for origin in self.passes]
        order = list(job.purposes)
        self._until_now = order[: max(map(order.index, self.passes)) + 1]

    @property
    def delivered(self) -> int:
        return sum(one.delivered for one in self.facts)

    @property
    def distinct(self) -> int:
        """Rows that cannot be traced count as distinct."""
        return self.delivered - sum(one.repeated for one in self.facts)

    @property
    def has_each_row_once(self) -> bool:
        return all(one.is_regular for one in self.facts)

    @property
    def models(self) -> list[Model]:
        return [model for origin in self.passes for model in self._models(origin)]

    @property
    def is_random(self) -> bool:
        return any("random" in self.job.signs(origin) for origin in self.passes)

    @property
    def has_trained(self) -> bool:
        return any(self.job.purpose(origin) == "training" for origin in self._until_now)

    def weights(self) -> set[Fingerprint]:
        """Return rank 0's weights in all evaluations so far: it may be the best of them."""
        if not self.models or not all(model.weights for model in self.models):
            return set()
        passes = (origin for origin in self._until_now if self.job.purpose(origin) == "evaluation")
        return {one for at in passes for model in self._models(at) for one in (model.weights or {}).values()}

    def text(self) -> str:
        return _shown(self.number)

    def _recorded(self, origin: Origin) -> RecordedPass | None:
        return next((log.passes[origin] for log in self.job.ranks.values() if origin in log.passes), None)

    def _models(self, origin: Origin) -> list[Model]:
        return next((log.models[origin] for log in self.job.ranks.values() if origin in log.models), [])


def _without_peeks(passes: dict[Origin, RecordedPass]) -> dict[Origin, RecordedPass]:
    """Leave out a look at the first batch, and a warm-up on a loader that is then read to its end."""
    whole = {one.start.loader for one in passes.values() if one.complete}
    return {
        origin: one
        for origin, one in passes.items()
        if one.complete or not whole or (one.start.loader not in whole and len(one.counts) > _PEEK_BATCHES)
    }


def compare_runs(runs: Runs) -> Comparisons:
    """Judge every number of the first run."""
    given, result = runs.given, Comparisons()
    ranks = sorted({number.rank for number in given.numbers})
    groups: dict[NumberKey, list[ReportedNumber]] = {}
    for number in given.numbers:
        if number.key not in groups:
            groups[number.key] = [one for rank in ranks if (one := given.counterpart(number, given, rank))]
    merged: dict[object, list[ReportedNumber]] = defaultdict(list)
    for first, *others in groups.values():
        if _alike(first, others):
            merged[first.passes].append(first)
    for key, (first, *others) in groups.items():
        try:
            finding = _NumberAudit(runs, first).finding()
        except CannotJudge as why:
            finding = not_judged(str(why))
        if not _alike(first, others):
            beside = merged[first.passes]
            names_rank = bool(_OWN_VALUE.search(first.line))
            is_part = finding.failed and any(
                one.could_be(float(finding.expected), RELATIVE) for one in beside
            )
            # What is logged for all ranks to act on, as Lightning's values are, is never meant as a part.
            may_be_meant = first.channel == PRINTED and (is_part or (names_rank and bool(beside)))
            if may_be_meant and is_part and names_rank:
                result.per_rank.add(key)
                continue
            if finding.status == "pass" or (finding.failed and may_be_meant):
                finding = not_judged("the ranks report different values, and each may be meant as its own")
        values = {one.rank: plain(one.value) for one in (first, *others)}
        result.findings[key] = replace(finding, rank_values=[values.get(at) for at in range(max(values) + 1)])
    return result


def _alike(first: ReportedNumber, others: list[ReportedNumber]) -> bool:
    rounding = Rounding(first.resolution, rows=1)
    return all(rounding.closeness(one.value, first.value) in ("equal", "rounded") for one in others)


class _NumberAudit:
    def __init__(self, runs: Runs, number: ReportedNumber) -> None:
        self._runs = runs
        self._given = Observed(runs.given, number)

    def finding(self) -> Finding:
        given, runs = self._given, self._runs
        if gap := given.job.gap(None):
            raise CannotJudge(gap)
        if runs.one_process.failure:
            raise CannotJudge(runs.one_process.failure)
        self._require_repeatable()
        alone = given if runs.one_process is runs.given else self._in_one_process()
        try:
            recut = self._observe(runs.recut)
            _require_whole(recut)
            if _has_single_rows(alone) and self._differs(alone, recut, recut) and not _faults(alone, recut):
                raise CannotJudge(
                    f"{_values(alone, recut)}, but the script may rely on its batches of one row"
                )
        except CannotJudge:
            if not self._differs(given, alone, alone):
                raise
            return self._wrong(alone, None, moves_with_batches=False)
        moves_with_batches = self._differs(alone, recut, recut)
        if moves_with_batches or self._differs(given, alone, recut):
            return self._wrong(alone, recut, moves_with_batches=moves_with_batches)
        for first, second in ((given, alone), (alone, recut)):
            self._require_clear(first, second, recut)
        if why := _why_not_recut(alone, recut):
            raise CannotJudge(why)
        reason = _AGREES if given.job.world_size > 1 else _AGREES_ALONE
        return Finding("pass", reason=reason, expected=plain(recut.value))

    def _observe(self, run: ScriptRun) -> Observed:
        """Find the number in another run, which must have had the same weights."""
        given = self._given
        if run.failure:
            raise CannotJudge(run.failure)
        rank = given.number.rank if run is self._runs.given_again else 0
        if not (number := run.counterpart(given.number, given.run, rank)):
            raise CannotJudge(f"the run {run.name} did not report it, or not as often")
        other = Observed(run, number)
        ours, theirs = given.weights(), other.weights()
        if not (ours and theirs) and (given.has_trained or other.has_trained):
            raise CannotJudge("the script trains first, and its weights could not be compared")
        # One run may call a wrapper that holds more modules than those which the other calls.
        if not (_is_subset(ours, theirs) or _is_subset(theirs, ours)):
            hint = (
                ". The script trains first: audit a command that only evaluates" if given.has_trained else ""
            )
            raise CannotJudge(f"rank 0's weights differ in the run {run.name}{hint}")
        return other

    def _require_repeatable(self) -> None:
        given, again = self._given, self._observe(self._runs.given_again)
        if _rounding(given).closeness(given.value, again.value) != "equal":
            raise CannotJudge(
                f"it differs between the two runs as given: {given.text()}, then {again.text()}"
            )

    def _in_one_process(self) -> Observed:
        given, alone = self._given, self._observe(self._runs.one_process)
        if alone.job.world_size > 1:
            raise CannotJudge(
                f"the run meant for one process had {alone.job.world_size} ranks. Give --one-process CMD"
            )
        _require_whole(alone)
        repeats = any(one.size or one.same_ranks for one in given.facts)
        of_one_rank = sum(sum(one.counts) for one in given.passes.values())
        if not repeats and alone.delivered <= of_one_rank < given.delivered:
            raise CannotJudge(
                f"one process saw {alone.delivered} rows and the ranks {given.delivered}, as if each rank "
                "had data of its own"
            )
        return alone

    def _closeness(self, first: Observed, second: Observed, reference: Observed) -> Closeness:
        """A fault in the rows or the models may be the cause of a difference that looks like rounding."""
        rounding = _rounding(second)
        closeness = rounding.closeness(first.value, second.value)
        if closeness in ("equal", "different") or not _faults(first, reference):
            return closeness
        if rounding.counts_other_rows(first.value, first.delivered, second.value):
            return "different"
        return "unclear"

    def _differs(self, first: Observed, second: Observed, reference: Observed) -> bool:
        return self._closeness(first, second, reference) == "different"

    def _require_clear(self, first: Observed, second: Observed, reference: Observed) -> None:
        if self._closeness(first, second, reference) == "unclear":
            facts = [fault.text for fault in _faults(first, reference)]
            raise CannotJudge("; ".join([f"{_values(first, second)}, which rounding may explain", *facts]))

    def _wrong(self, alone: Observed, recut: Observed | None, *, moves_with_batches: bool) -> Finding:
        given, reference = self._given, recut or alone
        others = [one for one in (alone, recut) if one and one is not given]
        values = _values(given, *others)
        if any(one.is_random for one in (given, *others)):
            raise CannotJudge(f"{values}, but the loop draws random numbers, as dropout or random crops do")
        faults = _faults(given, reference)
        likely = [fault for fault in faults if _could_move(fault, given.value, reference.value)]
        if recut and moves_with_batches and not _faults(alone, recut):
            cause, why = DEPENDS_ON_BATCH_SIZE, _why_batches_matter(alone)
        elif likely:
            cause, why = likely[0].cause, f"The likely cause: {likely[0].text}."
            faults.remove(likely[0])
        elif moves_with_batches:
            cause, why = DEPENDS_ON_BATCH_SIZE, _why_batches_matter(alone)
        else:
            cause, why = DEPENDS_ON_RANKS, "Check that the ranks' results are merged, and in the right order."
        sentences = [f"`{given.number.line}`: {values}.", why, *(f"Also, {one.text}." for one in faults)]
        if cause not in (DEPENDS_ON_RANKS, DEPENDS_ON_BATCH_SIZE) and recut and recut.has_each_row_once:
            if moves_with_batches:
                sentences.append(f"Only the run {recut.run.name} saw every row once.")
            elif not _why_not_recut(alone, recut):
                sentences.append(f"{recut.text()} is the true value: rank 0's model on every row once.")
        other = reference if self._differs(given, reference, reference) else others[0]
        return Finding("wrong", reason=" ".join(sentences), cause=cause, expected=plain(other.value))


def _is_subset(some: set[Fingerprint], others: set[Fingerprint]) -> bool:
    ordered = sorted(others)
    places = ((one, bisect(ordered, one)) for one in some)
    return all(any(map(one.matches, ordered[max(at - 1, 0) : at + 1])) for one, at in places)


def _rounding(observed: Observed) -> Rounding:
    return Rounding(
        observed.number.resolution,
        max(observed.delivered, 1),
        min((model.half for model in observed.models if model.half), default=""),  # bfloat16 is the coarser.
        any(model.on_accelerator for model in observed.models),
    )


def _require_whole(observed: Observed) -> None:
    if not all(one.complete for one in observed.facts):
        raise CannotJudge(
            f"the loop stops before its loader's end in the run {observed.run.name}, and so sees other rows"
        )


def _why_not_recut(alone: Observed, recut: Observed) -> str:
    """Return "" if every pass had other batches, with none dropped."""
    for before, after, facts in zip(alone.passes.values(), recut.passes.values(), recut.facts, strict=False):
        batching = after.start.batching
        if sum(after.counts) > 1 and (batching == "dataset" or max(before.counts) == max(after.counts)):
            return f"its batches could not be cut differently: {_UNCUT[batching]}"
        may_drop = len(set(before.counts)) == 1 or facts.never_seen < max(before.counts, default=0)
        if batching == "sampler" and facts.never_seen and may_drop:
            return (
                f"its batch sampler leaves out {counted(facts.never_seen, 'row')} in every run, and whether "
                "it drops them or is meant to is not known"
            )
    return ""


def _has_single_rows(observed: Observed) -> bool:
    return any(max(one.counts, default=0) == 1 < len(one.counts) for one in observed.passes.values())


def _faults(observed: Observed, reference: Observed) -> list[Fault]:
    """List what happened to the models and the rows in one run, and not in the other."""
    faults = [Fault(MODELS_DIFFER, one.models) for one in observed.facts if one.models][:1]
    rows = max(reference.distinct, 1)
    if (dropped := reference.distinct - observed.distinct) > 0:
        faults.append(Fault(DROPPED, f"it never saw {dropped} of the {counted(rows, 'row')}", dropped / rows))
    repeated = observed.delivered - min(observed.distinct, reference.distinct)
    if repeated > reference.delivered - reference.distinct:
        same = [describe_same_sequences(one) for one in observed.facts if one.same_ranks or one.same_workers][
            :1
        ]
        text = f"{counted(observed.delivered - repeated, 'row')} were delivered as {observed.delivered}"
        faults.append(Fault(REPEATED, ", so ".join([*same, text]), repeated / rows))
    return faults


def _could_move(fault: Fault, value: float, other: float) -> bool:
    """Tell whether a fault in so few rows could explain the difference. A value may be a percentage."""
    size = max(abs(value), abs(other))
    return not abs(value - other) > _MOST_SHIFT * fault.share * (1 if size <= 1 else max(size, 100))


def _why_batches_matter(observed: Observed) -> str:
    if any(model.training for model in observed.models):
        return "It moves with the batches. It may be a mean of their values, or the model may need eval()."
    return (
        "It moves with the batches, as a mean of their values does, or a result that their padding reaches."
    )


def _values(first: Observed, *others: Observed) -> str:
    label = first.number.label
    return ", ".join(
        [f"{label} is {first.text()} {first.run.name}", *(f"{one.text()} {one.run.name}" for one in others)]
    )


def _shown(number: ReportedNumber) -> str:
    return f"{number.value:.10g}" if number.resolution else f"{number.value:.7g}"
