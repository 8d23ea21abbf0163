"""State the results in plain sentences: how the implementations compare, what is wrong, and the outcome."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from ..analysis.grouping import group_by
from ..analysis.ranking import Entry, Ranking
from ..store import Run, Verdict
from ..store.verdict import left_unjudged
from . import units
from .data import ReportData
from .failures import at_fault
from .headline import lead_in, leads
from .tables.audit import name_of
from .tables.timings import by_added_share, row_label
from .units import counted
from .wording import NO_VALUE_COMPARED, ONE_PROCESS, listed, ranks

Outcome = Literal["Passed", "Failed", "Incomplete", "Inconclusive"]

_UNFUSED = ("torchmetrics", "recorded")
"""The baselines that are `torchmetrics-fused` before fusing: the catalogue's, and an audited script's."""
_MOST_STANDINGS = 6
_VERBS = {"wrong": "is wrong", "hang": "hangs", "crash": "crashes", "error": "raises an error"}
_RIGHT_IN_AN_AUDIT = (
    "Here, right means that the same metric gives the same value in one process, with every row of the "
    "dataset counted once. The audit does not check the metric's formula."
)
_SAME_IN_RERUNS = (
    "A number that stays the same in the reruns depends on neither the number of ranks nor the batch size. "
    "It can still be wrong, since a wrong formula gives the same value in every run."
)


def against_baseline(data: ReportData) -> list[str]:
    """Say how each implementation compares with the baseline, in a sentence for each metric.

    A sentence that would be long leaves out the variants of the usual winner.
    """
    sentences = []
    compared = group_by(data.rankings, lambda ranking: (ranking.case.metric.label, ranking.baseline))
    for (metric, baseline), cases in compared.items():
        entries = (entry for case in cases for entry in case.ranked() if entry.phases["total"].claim)
        by_name = group_by(entries, lambda entry: entry.contender.label)
        winners = Counter(lead.winner.contender.label for _, lead in leads(cases))
        usual = by_name.get(max(winners, key=winners.__getitem__, default=""))
        if usual and len(by_name) > _MOST_STANDINGS:
            by_name = {name: some for name, some in by_name.items() if not _is_variant(some[0], usual[0])}
        if standings := list(map(_standing, by_name.values())):
            sentences.append(f"Speed-up of {metric} over {baseline}: {'; '.join(standings)}.")
    return sentences


def fusing(data: ReportData) -> list[str]:
    """Recommend `mb.fuse`, with its gain for each metric at which it was right, and faster in every case."""
    gains = []
    for metric, rankings in data.metrics.items():
        updates = [
            entry.phases.get("update") or entry.phases["total"]
            for ranking in rankings
            if ranking.baseline in _UNFUSED
            for entry in ranking.ranked()
            if entry.contender.label == "torchmetrics-fused"
        ]
        if updates and all(update.claim == "faster" for update in updates):
            span = units.span([update.speedup.value for update in updates if update.speedup], units.ratio)
            gains.append(f"{span} as fast for {metric}")
    if not gains:
        return []
    return [f"To keep your torchmetrics object, call mb.fuse(metric). Its updates get {listed(gains, 4)}."]


def memory_for_all_rows(data: ReportData) -> list[str]:
    """Give the peak memory in `compute()` for the largest case of each metric whose rows were swept."""
    sentences = []
    for rankings in data.metrics.values():
        if not (swept := [one.case for one in rankings if one.case.total_rows]):
            continue
        case = max(swept, key=lambda one: (one.total_rows, one.world_size))
        profiles = data.profiles.get(case.id, [])
        peaks = sorted((one.compute_peak_bytes, one.contender) for one in profiles if one.compute_peak_bytes)
        if sizes := "; ".join(f"{name} {units.size(peak)}" for peak, name in peaks):
            sentences.append(f"Peak memory in compute(), state included, for {data.heading(case)}: {sizes}.")
    return sentences


def against_sort(data: ReportData) -> list[str]:
    """Compare the fastest of each case that ranks scores, and the fastest with a profile, with one sort."""
    sentences = []
    for ranking in data.rankings:
        memory = {
            one.contender: one.peak_memory_bytes / one.first_input_bytes
            for one in data.profiles.get(ranking.case.id, [])
            # That peak is of a few updates. A sweep of rows has figures of the memory for all of them.
            if one.peak_memory_bytes and one.first_input_bytes and not ranking.case.total_rows
        }
        times = {e.contender.label: t for e in ranking.ranked() if (t := e.phases["total"].over_plain_sort)}
        clauses = []
        for label in dict.fromkeys([*list(times)[:1], *[one for one in times if one in memory][:1]]):
            time = units.ratio(times[label].value, *times[label].interval or ())
            peak = (
                f", and at its peak holds {units.ratio(memory[label])} their size in memory"
                if label in memory
                else ""
            )
            clauses.append(f"{label} takes {time} as long as one sort of the scores{peak}")
        if clauses:
            sentences.append(f"{data.heading(ranking.case)}: {'; '.join(clauses)}.")
    return sentences


def host_syncs(data: ReportData) -> list[str]:
    """Name the implementations whose updates wait for the device, and say how that is known."""
    waiting = (profile for profile in data.run.records.profiles if profile.host_syncs_per_update)
    sentences = {
        True: "On a GPU, update() would wait for the device in {}. "
        "That is predicted without a GPU, not measured.",
        False: "update() was seen to wait for the device in {}.",
    }
    return [
        sentences[predicted].format(listed(profile.contender for profile in profiles))
        for predicted, profiles in group_by(waiting, lambda one: one.host_syncs_basis == "predicted").items()
    ]


def update_cost(ranking: Ranking) -> list[str]:
    """Say in one line what a case's updates cost, for outputs that have no room for their table."""
    if not (lead := lead_in(ranking, "update")):
        return []
    if added := by_added_share(ranking):
        ends = (
            f"{units.percent_interval(share.value, *share.interval or ())} with {entry.contender.label}"
            for entry, share, _ in (added[0], added[-1])
        )
        return [f"The time that update() adds to a step: {' to '.join(dict.fromkeys(ends))}."]
    seconds = lead.winner.phases["update"].call.typical
    text = f"The lowest time for one update() is {units.duration(seconds)}, by {lead.winner.contender.label}"
    if lead.kind == "tie":
        return [f"{text}, which ties with {listed((entry.contender.label for entry in lead.ties), 2)}."]
    if lead.over and lead.ratio and lead.ratio.interval:
        ratio = units.ratio(lead.ratio.value, *lead.ratio.interval)
        return [f"{text}, which is {ratio} as fast as {lead.over.contender.label}."]
    return [f"{text}."]


def faults(data: ReportData) -> list[str]:
    """Return a sentence for each implementation that failed anywhere."""
    if data.run.manifest.kind == "audit":
        return _audit_faults(data.run.records.verdicts)
    failed = group_by((verdict for verdict in data.run.records.verdicts if verdict.failed), at_fault)
    sentences = []
    for name, verdicts in sorted(failed.items(), key=lambda item: all(each.allowed for each in item[1])):
        clauses = [
            f"{verb} for {listed((each.metric for each in some), 3)} {_places(some)}, "
            f"at {ranks(each.world_size for each in some)}"
            for status, verb in _VERBS.items()
            if (some := [each for each in verdicts if each.status == status])
        ]
        allowed = " The config allows this." if all(each.allowed for each in verdicts) else ""
        bases = [each.inherited for each in verdicts if each.inherited]
        share = "All" if len(bases) == len(verdicts) else "Part"
        inherited = f" {share} of this comes from its base class, {listed(bases)}." if bases else ""
        sentences.append(f"{name} {'. It '.join(clauses)}.{inherited}{allowed}")
    return sentences


def outcome(data: ReportData) -> tuple[Outcome, str]:
    """Return the run's outcome, and sentences that say why. Only an audit can be `Inconclusive`."""
    run = data.run
    executed = [verdict for verdict in run.records.verdicts if verdict.status != "skipped"]
    failed = [verdict for verdict in executed if verdict.failed]
    allowed = sum(verdict.allowed for verdict in failed)
    tally = f"{len(executed) - len(failed)} of {counted(len(executed), 'check')} passed"
    if len(failed) > allowed:
        tally += f"; {len(failed) - allowed} failed"
    if allowed:
        tally += f"; {counted(allowed, 'failure is', 'failures are')} allowed by the config"
    word: Outcome
    if run.manifest.state != "finished":
        progress = tally if executed else "nothing was checked"
        word, why = "Incomplete", f"The run did not finish. So far, {progress}."
    elif run.manifest.kind == "audit":
        return _audit_outcome(run)
    elif not failed and only_random(run.records.verdicts):
        word, why = "Failed", NO_VALUE_COMPARED
    elif not executed:
        word, why = "Failed", "No check could be run."
    else:
        word, why = "Passed" if run.ok else "Failed", f"{tally}."
    sentences = [why]
    if any(verdict.oracle == "one-process" for verdict in executed):
        sentences.append(ONE_PROCESS)
    sentences += not_compared(run.records.verdicts)
    if run.manifest.unused:
        sentences.append(f"No check used {listed(run.manifest.unused)}.")
    return word, " ".join(sentences)


def only_random(verdicts: Iterable[Verdict]) -> bool:
    """Tell whether something ran without failing, but none of it gave a value that could be compared."""
    ran = [verdict for verdict in verdicts if verdict.random or verdict.status == "pass"]
    return bool(ran) and all(verdict.random for verdict in ran)


def not_compared(verdicts: Iterable[Verdict]) -> list[str]:
    """Name the values, and the entries of values, that a pass says nothing about."""
    wholly, partly = [], []
    for verdict in verdicts:
        if verdict.random:
            wholly.append(f"{verdict.contender} {verdict.metric}")
        else:
            partly += [f"{entry} of {verdict.contender} {verdict.metric}" for entry in verdict.left_out]
    why = "since they change from run to run or are neither numbers nor text"
    sentences = (
        [f"These entries of a result were not compared, {why}: {listed(partly, 8)}."] if partly else []
    )
    if wholly:
        why = "so they were checked only for hangs, crashes and errors"
        sentences.append(f"These metrics give random values, {why}: {listed(wholly, 4)}.")
    return sentences


def _places(verdicts: Sequence[Verdict]) -> str:
    """Name where checks ran, as in `in the scenario even and on the workload digits`."""
    by_kind = group_by(verdicts, lambda one: "on the workload" if one.case else "in the scenario")
    names = {kind: dict.fromkeys(one.scenario for one in some) for kind, some in by_kind.items()}
    return " and ".join(
        f"{kind}{'s' if len(some) > 1 else ''} {listed(some, 3)}" for kind, some in names.items()
    )


def _is_variant(entry: Entry, other: Entry) -> bool:
    return entry.family == other.family and entry.contender.name != other.contender.name


def _standing(entries: Sequence[Entry]) -> str:
    """Give the range of one implementation's detectable speed-ups, and count the cases that have none."""
    totals = [entry.phases["total"] for entry in entries]
    clear = [total.speedup.value for total in totals if total.speedup and total.claim in ("faster", "slower")]
    name = row_label(max(entries, key=lambda entry: (entry.verdict and entry.verdict.error) or 0))
    if not clear:
        return f"{name} no detectable difference"
    ties = len(totals) - len(clear)
    gains = f"{name} {units.span(clear, units.ratio)}"
    return f"{gains} (a tie in {ties} of {len(totals)} cases)" if ties else gains


def _audit_faults(verdicts: Iterable[Verdict]) -> list[str]:
    sentences = []
    for one in sorted((one for one in verdicts if one.failed), key=lambda one: one.allowed):
        cause = f" ({one.cause})" if one.status == "wrong" and one.cause else ""
        allowed = " --allow accepts this." if one.allowed else ""
        sentences.append(f"{name_of(one)} {_VERBS[one.status]} on {ranks([one.world_size])}{cause}.{allowed}")
    return list(dict.fromkeys(sentences))


def _audit_outcome(run: Run) -> tuple[Outcome, str]:
    verdicts = run.records.verdicts
    numbers = [one for one in verdicts if one.line]
    values = [one for one in verdicts if one.compute and not one.line]
    sentences = [
        "The script hung." if one.status == "hang" else "The script failed."
        for one in verdicts
        if not one.compute
    ]
    if numbers:
        sentences.append(_audit_tally("The script reported", "evaluation number", numbers))
    if values and (
        not numbers or (any(one.failed for one in values) and not any(one.failed for one in numbers))
    ):
        sentences.append(_audit_tally("The script's metrics computed", "value", values))
    if not numbers and not values:
        sentences.append("The audit saw no evaluation number, so it has checked nothing.")
    if unjudged := left_unjudged(verdicts):
        names = map(name_of, unjudged)
        sentences.append(f"Not judged: {listed(names, 4)}.")
    if run.manifest.exit_code == 3:
        if numbers and not run.manifest.config.get("rerun"):
            sentences.append(
                "Add --rerun to judge such numbers: the audit then runs the script up to three more times "
                "and compares what it reports."
            )
        sentences.append("The exit code is 3; --allow not-judged makes it 0.")
    sentences += not_compared(one for one in values if one.status != "skipped")
    if any(one.status == "pass" and one.judged_by != "rerun" for one in numbers or values):
        sentences.append(_RIGHT_IN_AN_AUDIT)
    if any(one.status == "pass" and one.judged_by == "rerun" for one in numbers):
        sentences.append(_SAME_IN_RERUNS)
    if any(one.failed and not one.allowed for one in verdicts):
        return "Failed", " ".join(sentences)
    return "Inconclusive" if unjudged or not (numbers or values) else "Passed", " ".join(sentences)


def _audit_tally(opening: str, noun: str, verdicts: Sequence[Verdict]) -> str:
    """Count the verdicts of each kind, in a sentence that begins with `opening`."""

    def predicate(one: Verdict) -> tuple[str, str]:
        """Return it for one number and for several."""
        if one.failed:
            how = " in a way that --allow accepts" if one.allowed else ""
            return f"is wrong{how}", f"are wrong{how}"
        if one.status == "skipped":
            return "could not be judged", "could not be judged"
        if one.judged_by == "rerun":
            return "stays the same in the reruns", "stay the same in the reruns"
        return "is right", "are right"

    total, counts = counted(len(verdicts), noun), Counter(map(predicate, verdicts))
    if len(counts) > 1:
        return f"{opening} {total}: {listed(counted(count, *forms) for forms, count in counts.items())}."
    singular, plural = predicate(verdicts[0])
    if len(verdicts) == 1:
        return f"{opening} {total}, and it {singular}."
    if verdicts[0].status == "skipped":
        return f"{opening} {total}, and none of them could be judged."
    return f"{opening} {total}, and {'both' if len(verdicts) == 2 else 'all'} {plural}."
