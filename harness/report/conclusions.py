"""State the results in plain sentences: who is fastest, what is wrong, and whether the run passed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Literal

from ..analysis.estimates import Estimate
from ..analysis.grouping import group_by
from ..analysis.ranking import Entry, Ranking
from ..analysis.series import PHASES
from ..store import Run, Verdict
from ..store.verdict import left_unjudged
from . import units
from .data import ReportData
from .failures import at_fault
from .tables.audit import name_of
from .tables.timings import by_added_share, row_label
from .units import counted
from .wording import NO_VALUE_COMPARED, ONE_PROCESS, listed, ranks

Outcome = Literal["Passed", "Failed", "Incomplete", "Inconclusive"]
_Lead = Literal["nobody", "alone", "unsure", "tie", "winner"]
"""How first place was decided: `unsure` is a lead from one launch, which has no interval."""

_UNFUSED = ("torchmetrics", "recorded")
"""The baselines that are `torchmetrics-fused` before fusing: the catalogue's, and an audited script's."""
_VERBS = {"wrong": "is wrong", "hang": "hangs", "crash": "crashes", "error": "raises an error"}
_RIGHT_IN_AN_AUDIT = (
    "Here, right means that the same metric gives the same value in one process, with every row of the "
    "dataset counted once. The audit does not check the metric's formula."
)
_SAME_IN_RERUNS = (
    "A number that stays the same in the reruns depends on neither the number of ranks nor the batch size. "
    "It can still be wrong, since a wrong formula gives the same value in every run."
)


def fastest(data: ReportData) -> dict[str, list[str]]:
    """Say who is fastest at each metric, in a paragraph for each group of cases with the same result."""
    if data.run.manifest.kind != "run":  # Nothing was meant to be timed.
        return {}
    paragraphs = {}
    for metric, rankings in data.metrics.items():
        groups = sorted(group_by(rankings, _result).items(), key=lambda group: -len(group[1]))
        paragraphs[metric] = [_conclusion(data, *result, cases, len(rankings)) for result, cases in groups]
    return paragraphs


def against_baseline(data: ReportData) -> list[str]:
    """Say how each implementation compares with the baseline, in a sentence for each metric."""
    sentences = []
    compared = group_by(data.rankings, lambda ranking: (ranking.case.metric.label, ranking.baseline))
    for (metric, baseline), cases in compared.items():
        entries = (entry for case in cases for entry in case.ranked() if entry.phases["total"].claim)
        by_name = group_by(entries, lambda entry: entry.contender.label)
        if standings := list(map(_standing, by_name.values())):
            sentences.append(f"{metric}, speed-up over {baseline}: {'; '.join(standings)}.")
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
            span = _span([update.speedup.value for update in updates if update.speedup], units.ratio)
            gains.append(f"{span} as fast for {metric}")
    if not gains:
        return []
    return [f"To keep a torchmetrics object, write mb.fuse(metric): its updates are {listed(gains, 4)}."]


def against_sort(data: ReportData) -> list[str]:
    """Compare the fastest of each case that ranks scores, and the fastest with a profile, with one sort."""
    sentences = []
    for ranking in data.rankings:
        memory = {
            one.contender: one.peak_memory_bytes / one.first_input_bytes
            for one in data.profiles.get(ranking.case.id, [])
            if one.peak_memory_bytes and one.first_input_bytes
        }
        times = {e.contender.label: t for e in ranking.ranked() if (t := e.phases["total"].over_plain_sort)}
        clauses = []
        for label in dict.fromkeys([*list(times)[:1], *[one for one in times if one in memory][:1]]):
            time = units.ratio(times[label].value, *times[label].interval or ())
            peak = (
                f", with a peak memory of {units.ratio(memory[label])} their size" if label in memory else ""
            )
            clauses.append(f"{label} takes {time} as long as sorting the scores{peak}")
        if clauses:
            sentences.append(f"{data.heading(ranking.case)}: {'; '.join(clauses)}.")
    return sentences


def host_syncs(data: ReportData) -> list[str]:
    """Name the implementations whose updates wait for the device, and say how that is known."""
    waiting = (profile for profile in data.run.records.profiles if profile.host_syncs_per_update)
    return [
        f"Waits for the {'GPU' if basis == 'predicted' else 'device'} in update() ({basis}): "
        f"{listed(profile.contender for profile in profiles)}."
        for basis, profiles in group_by(waiting, lambda profile: profile.host_syncs_basis).items()
    ]


def update_cost(ranking: Ranking) -> list[str]:
    """Say in one line what a case's updates cost, for outputs that have no room for their table."""
    if not (best := ranking.fastest.get("update")):
        return []
    if added := by_added_share(ranking):
        ends = (
            f"{units.percent_interval(share.value, *share.interval or ())} by {entry.contender.label}"
            for entry, share, _ in (added[0], added[-1])
        )
        return [f"Added to a step: {' to '.join(dict.fromkeys(ends))}."]
    seconds = ranking.ranked("update")[0].phases["update"].call.typical
    text = f"update(): {best.label} takes {units.duration(seconds)}"
    if not best.lead or not best.lead.interval:
        return [f"{text}."]
    if best.ties:
        return [f"{text}; no detectable difference from {listed(best.ties, 2)}."]
    return [f"{text}, {units.ratio(best.lead.value, *best.lead.interval)} as fast as {best.runner_up}."]


def faults(data: ReportData) -> list[str]:
    """Return a sentence for each implementation that failed anywhere."""
    if data.run.manifest.kind == "audit":
        return _audit_faults(data.run.records.verdicts)
    failed = group_by((verdict for verdict in data.run.records.verdicts if verdict.failed), at_fault)
    sentences = []
    for name, verdicts in sorted(failed.items(), key=lambda item: all(each.allowed for each in item[1])):
        clauses = [
            f"{verb} in {listed((each.metric for each in some), 3)} "
            f"({listed((each.scenario for each in some), 3)}; {ranks(each.world_size for each in some)})"
            for status, verb in _VERBS.items()
            if (some := [each for each in verdicts if each.status == status])
        ]
        allowed = " The config allows this." if all(each.allowed for each in verdicts) else ""
        bases = [each.inherited for each in verdicts if each.inherited]
        share = "All" if len(bases) == len(verdicts) else "Part"
        inherited = f" {share} of this is inherited from {listed(bases)}." if bases else ""
        sentences.append(f"{name} {'; '.join(clauses)}.{inherited}{allowed}")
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
        word, why = "Failed", "Nothing could be executed."
    else:
        word, why = "Passed" if run.ok else "Failed", f"{tally}."
    sentences = [why]
    if any(verdict.oracle == "one-process" for verdict in executed):
        sentences.append(ONE_PROCESS)
    sentences += not_compared(run.records.verdicts)
    if run.manifest.unused:
        sentences.append(f"Not used, and so not checked: {listed(run.manifest.unused)}.")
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
    sentences = [f"Entries that were not compared, {why}: {listed(partly, 8)}."] if partly else []
    if wholly:
        sentences.append(f"Random, and so judged on hangs, crashes and errors alone: {listed(wholly, 4)}.")
    return sentences


def _standing(entries: Sequence[Entry]) -> str:
    """Give the range of one implementation's detectable speed-ups, and count the cases that have none."""
    totals = [entry.phases["total"] for entry in entries]
    clear = [total.speedup.value for total in totals if total.speedup and total.claim in ("faster", "slower")]
    name = row_label(max(entries, key=lambda entry: (entry.verdict and entry.verdict.error) or 0))
    if not clear:
        return f"{name} no detectable difference"
    ties = len(totals) - len(clear)
    gains = f"{name} {_span(clear, units.ratio)}"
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


def _result(ranking: Ranking) -> tuple[_Lead, str]:
    """Classify a case's result, and name the contender in first place if there is only one."""
    best = ranking.fastest.get("total")
    if best is None:
        return "nobody", ""
    if best.runner_up is None:
        return "alone", best.label
    if best.lead is None or best.lead.interval is None:
        return "unsure", best.label
    return ("tie", "") if best.ties else ("winner", best.label)


def _conclusion(data: ReportData, kind: _Lead, who: str, cases: list[Ranking], total: int) -> str:
    where = _where(data, cases, total, negative=kind == "nobody")
    if kind == "nobody":
        return f"No implementation was both correct and timed{where}, so none is ranked."
    firsts = (entry for ranking in cases for entry in _first(ranking))
    entries = [entry for entry in firsts if kind == "tie" or entry.contender.label == who]
    if kind == "alone":
        times = _span([entry.phases["total"].round.typical for entry in entries], units.duration)
        text = f"{who} is correct, and the only one ranked{where}: {times} a round."
    elif kind == "unsure":
        text = f"{who} had the lowest time{where}, but one launch cannot tell a difference from noise."
    elif kind == "tie":
        text = _tie(entries, len(cases), where)
        text += "".join(f" They are {gain}." for gain in _over_baseline(cases, entries))
        text += _phases_that_differ(cases)
    else:
        text = f"{who} is the fastest correct implementation{where}: {_lead(cases)}."
        if any(ranking.fastest["total"].runner_up != ranking.baseline for ranking in cases):
            text += "".join(f" It is {gain}." for gain in _over_baseline(cases, entries))
    hiding = {first.contender.label for case in cases for first, _ in case.lost_in_reset()}
    if names := listed(sorted(hiding & {entry.contender.label for entry in entries})):
        text += f" That leaves out reset(), with which {names} would fall behind."
    return text + _warning(entries)


def _first(ranking: Ranking) -> list[Entry]:
    best = ranking.fastest["total"]
    return [entry for entry in ranking.ranked() if entry.contender.label in (best.label, *best.ties)]


def _tie(entries: Sequence[Entry], cases: int, where: str) -> str:
    times = Counter(entry.contender.label for entry in entries)
    always = [name for name in times if times[name] == cases]
    sometimes = [name for name in times if times[name] != cases]
    if not sometimes:
        return f"{listed(always)} tie for first{where}: no detectable difference."
    if len(always) > 1:
        who = f"{listed(always)}, joined in some by {listed(sometimes)}"
    elif always:
        who = f"{always[0]} and at least one of {listed(sometimes)}"
    else:
        who = f"at least two of {listed(sometimes)}"
    return f"First place is a tie{where}, with no detectable difference between {who}."


def _where(data: ReportData, cases: Sequence[Ranking], total: int, *, negative: bool) -> str:
    """Say in which of a metric's `total` cases something holds, worded for a `negative` sentence or not."""
    if len(cases) == total:
        both, every = ("either case", "any of the") if negative else ("both cases", "all")
        return {1: "", 2: f" in {both}"}.get(total, f" in {every} {total} cases")
    names = f" ({'; '.join(data.short_titles[each.case.id] for each in cases)})" if len(cases) < 3 else ""
    return f" in {len(cases)} of {total} cases{names}"


def _lead(cases: Sequence[Ranking]) -> str:
    leads = [(best.lead, best.runner_up) for case in cases if (best := case.fastest["total"]).lead]
    lead, runner_up = min(leads, key=lambda pair: pair[0].value)
    if len(cases) == 1:
        return f"{units.ratio(lead.value)} as fast as {runner_up}{_interval(lead)}"
    span = _span([each.value for each, _ in leads], units.ratio)
    return f"{span} as fast as the runner-up, with its narrowest lead over {runner_up}{_interval(lead)}"


def _over_baseline(cases: Sequence[Ranking], entries: Sequence[Entry]) -> list[str]:
    """State the gain over the baseline, but only if every one of the entries is faster than it."""
    totals = [entry.phases["total"] for entry in entries]
    baselines = {case.baseline for case in cases}
    if len(baselines) > 1 or any(total.claim != "faster" for total in totals):
        return []
    gains = _span([total.speedup.value for total in totals if total.speedup], units.ratio)
    return [f"{gains} as fast as the baseline, {baselines.pop()}"]


def _phases_that_differ(cases: Sequence[Ranking]) -> str:
    """Qualify a tie with the baseline where the table of `update()` or `compute()` shows a difference."""
    found = defaultdict(list)
    for case in cases:
        tied = _first(case)
        if any(entry.contender.label == case.baseline for entry in tied):
            for entry, phase in product(tied, PHASES):
                if phase in entry.phases and (claim := entry.phases[phase].claim) in ("faster", "slower"):
                    found[phase, claim, case.baseline].append(entry.contender.label)
    clauses = [
        f"{listed(names)} {'are' if len(set(names)) > 1 else 'is'} {claim} than {baseline} in {phase}()"
        for (phase, claim, baseline), names in found.items()
    ]
    some = "in some cases " if len(cases) > 1 else ""
    return f" The tie is over a whole round: {some}{'; '.join(clauses)}." if clauses else ""


def _warning(entries: Sequence[Entry]) -> str:
    failing = defaultdict(set)
    for entry in entries:
        if scenarios := listed((failure.scenario for failure in entry.scenario_failures), 3):
            failing[scenarios].add(entry.contender.label)
    clauses = [
        f"{listed(sorted(names))} {'fail' if len(names) > 1 else 'fails'} {scenarios}"
        for scenarios, names in failing.items()
    ]
    return f" But {'; '.join(clauses)}." if clauses else ""


def _interval(estimate: Estimate) -> str:
    if not estimate.interval:
        return ""
    return " (95% interval {} to {})".format(*units.bounds(estimate.value, *estimate.interval))


def _span(values: Sequence[float], formatter: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(formatter, (min(values), max(values)))))
