"""Judges each number that a script reported by the values that it had in the reruns.

A right evaluation gives the same number in one process, and in other batches. Two runs are compared only
where nothing else has changed: the script repeats itself, the weights are the same, and the loop is whole.
"""

from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..judge.expectation import RELATIVE
from ..judge.finding import Finding
from ..report.units import counted
from ..report.wording import as_sentences, listed
from ..store import plain
from .cuts import chooses_rows
from .events import Batching, Fingerprint
from .judging import not_judged
from .labels import names_rank
from .numbers import PRINTED, NumberKey, ReportedNumber
from .observed import CannotJudge, Observed, ScriptRun
from .own_batch_size import find_uses
from .pass_facts import MODELS_DIFFER, describe_same_sequences
from .rounding import Closeness, Rounding
from .tracing import DEPENDS_ON_RANKS, DROPPED, REPEATED

DEPENDS_ON_BATCH_SIZE = "depends-on-batch-size"

_AGREES = (
    "The number stays the same in the reruns, so it depends on neither the ranks nor the batch size. That "
    "does not show that its formula is right."
)
_AGREES_ALONE = (
    "The number stays the same in the reruns, so it does not depend on the batch size. That does not show "
    "that its formula is right, or that it would be the same on several ranks."
)
_UNCUT: dict[Batching, str] = {
    "dataset": "the dataset makes its own batches",
    "sampler": "the batch sampler gives one row at a time, or the loader is also used for training",
    "size": "the loader is also used for training, or makes its batches in a way of its own",
}
_MOST_SHIFT = 3
"""A row that is repeated or dropped rarely moves a mean by more than this many rows' share of its range."""


class _ReliesOnBatchSize(CannotJudge):
    """The script computes with a batch size of its own, which the rerun has made untrue."""


class Fault(NamedTuple):
    """A fact of a pass that may be why a number moves."""

    cause: str
    text: str
    share: float = 1.0
    """The share of the rows that it concerns."""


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
            is_named = names_rank(first.line)
            is_part = finding.failed and any(
                one.could_be(float(finding.expected), RELATIVE) for one in beside
            )
            # What is logged for all ranks to act on, as Lightning's values are, is never meant as a part.
            may_be_meant = first.channel == PRINTED and (is_part or (is_named and bool(beside)))
            if may_be_meant and is_part and is_named:
                result.per_rank.add(key)
                continue
            if finding.status == "pass" or (finding.failed and may_be_meant):
                finding = not_judged(
                    "the ranks report different values, and the script may mean each as that rank's own "
                    "result. Print the merged value too"
                )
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
            if self._differs(alone, recut, recut) and not _faults(alone, recut):
                _require_free_batch_size(alone, recut)
        except CannotJudge as obstacle:
            if not self._differs(given, alone, alone):
                raise
            has_short_batch = alone.has_full_batches and not given.has_full_batches
            by_batches = isinstance(obstacle, _ReliesOnBatchSize) and has_short_batch
            return self._wrong(alone, None, moves_with_batches=by_batches)
        moves_with_batches = self._differs(alone, recut, recut)
        if moves_with_batches or self._differs(given, alone, recut):
            return self._wrong(alone, recut, moves_with_batches=moves_with_batches)
        for first, second in ((given, alone), (alone, recut)):
            self._require_clear(first, second, recut)
        if why := _why_not_recut(alone, recut) or _same_repeats(given, alone, recut):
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
            raise CannotJudge(
                f"the run {run.name} did not report this number, or reported it more or less often"
            )
        other = Observed(run, number)
        ours, theirs = given.weights(), other.weights()
        if not (ours and theirs) and (given.has_trained or other.has_trained):
            raise CannotJudge(
                "the script trains before it evaluates, and the audit could not check that every run had "
                "the same weights. Audit a command that loads a checkpoint and only evaluates"
            )
        # One run may call a wrapper that holds more modules than those which the other calls.
        if not (_is_subset(ours, theirs) or _is_subset(theirs, ours)):
            hint = (
                (
                    ". The script trains before it evaluates, so audit a command that loads a checkpoint and "
                    "only evaluates"
                )
                if given.has_trained
                else ""
            )
            raise CannotJudge(
                f"rank 0's weights differ in the run {run.name}, so the runs cannot be compared{hint}"
            )
        return other

    def _require_repeatable(self) -> None:
        given, again = self._given, self._observe(self._runs.given_again)
        if _rounding(given).closeness(given.value, again.value) != "equal":
            raise CannotJudge(
                f"the script does not repeat itself: your command gave {given.text()} the first time and "
                f"{again.text()} the second. Seed the script"
            )

    def _in_one_process(self) -> Observed:
        given, alone = self._given, self._observe(self._runs.one_process)
        if alone.job.world_size > 1:
            raise CannotJudge(
                f"the run that was meant to have one process had {alone.job.world_size} ranks. Say how to "
                "run the script in one process, with --one-process CMD"
            )
        _require_whole(alone)
        repeats = any(one.size or one.same_ranks for one in given.facts)
        of_one_rank = sum(sum(one.counts) for one in given.passes.values())
        if not repeats and alone.delivered <= of_one_rank < given.delivered:
            raise CannotJudge(
                f"the ranks saw {given.delivered} rows together, but one process saw only {alone.delivered}, "
                "so each rank seems to have data of its own. The runs can be compared only if one process "
                "reads all of it"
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
            doubt = f"{_values(first, second)}, a difference that may be rounding or may be a fault"
            advice = "print more digits, or evaluate in float32"
            raise CannotJudge(as_sentences(doubt, *(f"it may matter that {one}" for one in facts), advice))

    def _wrong(self, alone: Observed, recut: Observed | None, *, moves_with_batches: bool) -> Finding:
        given, reference = self._given, recut or alone
        others = [one for one in (alone, recut) if one and one is not given]
        values = _values(given, *others)
        if any(one.is_random for one in (given, *others)):
            raise CannotJudge(
                f"{values}. That may be chance, because the loop draws random numbers, as dropout or random "
                "crops do. Call model.eval(), and take random transforms out"
            )
        faults = _faults(given, reference)
        likely = [fault for fault in faults if _could_move(fault, given.value, reference.value)]
        if recut and moves_with_batches and not _faults(alone, recut):
            cause, why = DEPENDS_ON_BATCH_SIZE, _why_batches_matter(alone)
        elif likely:
            cause, why = likely[0].cause, f"The likely cause is that {likely[0].text}."
            faults.remove(likely[0])
        elif moves_with_batches:
            cause, why = DEPENDS_ON_BATCH_SIZE, _why_batches_matter(alone)
        else:
            cause, why = (
                DEPENDS_ON_RANKS,
                "Neither the rows nor the models explain that. Check that the script merges the ranks' "
                "results, and in the right order.",
            )
        sentences = [f"The script reported `{given.number.line}`.", values, why]
        sentences += [f"Also, {one.text}." for one in faults]
        if cause not in (DEPENDS_ON_RANKS, DEPENDS_ON_BATCH_SIZE) and recut and recut.has_each_row_once:
            if moves_with_batches:
                sentences.append(f"Only the run {recut.run.name} saw every row once.")
            elif not _why_not_recut(alone, recut):
                sentences.append(
                    f"The true value is {recut.text()}, which rank 0's model gives when every row counts "
                    "once."
                )
        other = reference if self._differs(given, reference, reference) else others[0]
        return Finding("wrong", reason=as_sentences(*sentences), cause=cause, expected=plain(other.value))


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
            f"the loop stops before its loader's end in the run {observed.run.name}, so the runs do not see "
            "the same rows. Let the loop read the whole loader"
        )


def _require_free_batch_size(alone: Observed, recut: Observed) -> None:
    """Raise if the number may be right as given, and has moved because the script counts on its batches."""
    values = _values(alone, recut)
    for origin, one in alone.passes.items():
        size = max(one.counts, default=0)
        if size == 1 < len(one.counts):
            raise CannotJudge(
                f"{values}. That may be no fault, because the script may rely on its batches of one row"
            )
        uses = find_uses(size, one.start.loader.stack, origin.stack, alone.number.stack)
        place = uses.to_find_rows
        if alone.has_full_batches:  # Otherwise it is wrong to count each batch as a full one.
            place = place or uses.near_loop or (uses.anywhere if _scales_with_batches(alone, recut) else "")
        if place:
            raise _ReliesOnBatchSize(
                f"{values}. That may be no fault, because the script computes with a batch size of its own "
                f"at {place}, which a rerun cannot change. Use the length of each batch there"
            )
    if alone.batches == len(alone.passes):
        raise CannotJudge(
            f"{values}. That may be no fault, because the script may rely on having all rows in one batch"
        )


def _scales_with_batches(alone: Observed, recut: Observed) -> bool:
    """Tell whether the value is in proportion to the number of batches, or to their size."""
    ratio, rounding = recut.batches / alone.batches, _rounding(recut)
    scaled = ((alone.value, recut.value / ratio), (alone.value / ratio, recut.value))
    return any(rounding.closeness(*pair) != "different" for pair in scaled)


def _same_repeats(*runs: Observed) -> str:
    """Say so if a sampler pads alike in all runs. A few rows too many then move the number in none."""
    facts = [one for one in runs[-1].facts if one.seen and one.repeated % one.seen]
    if facts and len({run.delivered for run in runs}) == 1:
        return (
            f"the sampler repeats {counted(facts[0].repeated, 'row')} in every run, so no run shows whether "
            "the repeats change the number"
        )
    return ""


def _why_not_recut(alone: Observed, recut: Observed) -> str:
    """Return "" if every pass had other batches, with none dropped."""
    for before, after, facts in zip(alone.passes.values(), recut.passes.values(), recut.facts, strict=False):
        batching = after.start.batching
        if sum(after.counts) > 1 and (batching == "dataset" or max(before.counts) == max(after.counts)):
            return f"the audit could not change the batch size, because {_UNCUT[batching]}"
        if batching == "sampler" and facts.never_seen and not chooses_rows(before):
            return (
                f"the batch sampler leaves out {counted(facts.never_seen, 'row')} in every run, and the "
                "audit cannot tell whether that is intended. If it is, give the loader a Subset"
            )
    return ""


def _faults(observed: Observed, reference: Observed) -> list[Fault]:
    """List what happened to the models and the rows in one run, and not in the other."""
    faults = [Fault(MODELS_DIFFER, one.models) for one in observed.facts if one.models][:1]
    rows = max(reference.distinct, 1)
    if (dropped := reference.distinct - observed.distinct) > 0:
        text = f"the loop never saw {dropped} of the {counted(rows, 'row')}"
        faults.append(Fault(DROPPED, text, dropped / rows))
    repeated = observed.delivered - min(observed.distinct, reference.distinct)
    if repeated > reference.delivered - reference.distinct:
        streams = [one for one in observed.facts if one.same_ranks or one.same_workers]
        same = [describe_same_sequences(one) for one in streams[:1]]
        text = (
            f"the loaders repeated {counted(repeated, 'row')}, and so delivered {observed.delivered} rows "
            f"instead of {observed.delivered - repeated}"
        )
        faults.append(Fault(REPEATED, ": ".join([*same, text]), repeated / rows))
    return faults


def _could_move(fault: Fault, value: float, other: float) -> bool:
    """Tell whether a fault in so few rows could explain the difference. A value may be a percentage."""
    size = max(abs(value), abs(other))
    return not abs(value - other) > _MOST_SHIFT * fault.share * (1 if size <= 1 else max(size, 100))


def _why_batches_matter(observed: Observed) -> str:
    if mode := next(filter(None, (one.training_mode for one in observed.facts)), ""):
        return f"It changes with the batch size, and {mode}."
    return (
        "It changes with the batch size. That happens when a script averages the values of its batches, or "
        "when the padding of a batch reaches the result."
    )


def _values(first: Observed, *others: Observed) -> str:
    """Give the value in each run, as in `the number is 1 with your command, but 2 in one process`."""
    elsewhere = listed(f"{one.text()} {one.run.name}" for one in others)
    is_same = others[0].text() == first.text()
    return f"the number is {first.text()} {first.run.name}, {'' if is_same else 'but '}{elsewhere}"
