"""The results in plain sentences: who is fastest, what is wrong, and whether the run passed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ..analysis.estimates import Estimate
from ..analysis.ranking import Entry, Ranking
from . import units
from .data import ReportData, at_fault
from .units import counted
from .wording import listed, ranks

_VERBS = {"wrong": "is wrong", "hang": "hangs", "crash": "crashes", "error": "raises an error"}


def fastest(data: ReportData) -> dict[str, list[str]]:
    """For each metric, a paragraph for each way in which its cases came out."""
    conclusions = {}
    for metric, rankings in data.metrics.items():
        outcomes = defaultdict(list)
        for ranking in rankings:
            outcomes[_outcome(ranking)].append(ranking)
        ordered = sorted(outcomes.items(), key=lambda outcome: -len(outcome[1]))
        conclusions[metric] = [
            _conclusion(data, *outcome, cases, len(rankings)) for outcome, cases in ordered
        ]
    return conclusions


def update_cost(ranking: Ranking) -> list[str]:
    """What a case's updates cost, in a line for where there is no room for their table."""
    if not (best := ranking.fastest.get("update")):
        return []
    entries = ranking.ranked("update")
    shares = {e.contender.label: share for e in entries if (share := e.phases["update"].added_share)}
    if shares:
        ordered = sorted(shares.items(), key=lambda item: item[1].value)
        ends = (
            f"{units.percent_interval(share.value, *share.interval or ())} by {name}"
            for name, share in (ordered[0], ordered[-1])
        )
        return [f"Added to a step: {' to '.join(dict.fromkeys(ends))}."]
    text = f"update(): {best.label} takes {units.duration(entries[0].phases['update'].call.median)}"
    if not best.lead or not best.lead.interval:
        return [f"{text}."]
    if best.ties:
        return [f"{text}; no detectable difference from {listed(best.ties, 2)}."]
    return [f"{text}, {units.ratio(best.lead.value, *best.lead.interval)} as fast as {best.runner_up}."]


def faults(data: ReportData) -> list[str]:
    """A sentence for each implementation that failed anywhere."""
    failed = defaultdict(list)
    for verdict in data.run.records.verdicts:
        if verdict.failed:
            failed[at_fault(verdict)].append(verdict)
    sentences = []
    for name, verdicts in sorted(failed.items(), key=lambda item: all(each.allowed for each in item[1])):
        clauses = [
            f"{verb} in {listed((each.metric for each in some), 3)} "
            f"({listed((each.scenario for each in some), 3)}; {ranks(each.world_size for each in some)})"
            for status, verb in _VERBS.items()
            if (some := [each for each in verdicts if each.status == status])
        ]
        allowed = " The config allows this." if all(each.allowed for each in verdicts) else ""
        sentences.append(f"{name} {'; '.join(clauses)}.{allowed}")
    return sentences


def outcome(data: ReportData) -> tuple[str, str]:
    """`Passed`, `Failed` or `Incomplete`, and why."""
    run = data.run
    executed = [verdict for verdict in run.records.verdicts if verdict.status != "skipped"]
    failed = [verdict for verdict in executed if verdict.failed]
    allowed = sum(verdict.allowed for verdict in failed)
    tally = f"{len(executed) - len(failed)} of {counted(len(executed), 'check')} passed"
    if len(failed) > allowed:
        tally += f"; {len(failed) - allowed} failed"
    if allowed:
        tally += f"; {counted(allowed, 'failure is', 'failures are')} allowed by the config"
    if run.manifest.state != "finished":
        return (
            "Incomplete",
            f"The run did not finish. So far, {tally if executed else 'nothing was checked'}.",
        )
    if not executed:
        return "Failed", "Nothing could be executed."
    return "Passed" if run.ok else "Failed", f"{tally}."


def _outcome(ranking: Ranking) -> tuple[str, str]:
    """Its kind, and who is first if it is only one."""
    best = ranking.fastest.get("total")
    if best is None:
        return "nobody", ""
    if best.runner_up is None:
        return "alone", best.label
    if best.lead is None or best.lead.interval is None:
        return "unsure", best.label
    return ("tie", "") if best.ties else ("winner", best.label)


def _conclusion(data: ReportData, kind: str, who: str, cases: list[Ranking], total: int) -> str:
    where = _where(data, cases, total)
    if kind == "nobody":
        where = where.replace("both cases", "either case").replace("in all", "in any of the")
        return f"No implementation was both correct and timed{where}, so none is ranked."
    firsts = (entry for ranking in cases for entry in _first(ranking))
    entries = [entry for entry in firsts if kind == "tie" or entry.contender.label == who]
    if kind == "alone":
        times = _span([entry.phases["total"].round.median for entry in entries], units.duration)
        text = f"{who} is correct, and the only one ranked{where}: {times} a round."
    elif kind == "unsure":
        text = f"{who} had the lowest time{where}, but one launch cannot tell a difference from noise."
    elif kind == "tie":
        text = _tie(entries, len(cases), where)
        text += "".join(f" They are {gain}." for gain in _over_baseline(cases, entries))
        text += _ahead_of_tied_baseline(cases)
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
    always, sometimes = (
        [name for name in times if (times[name] == cases) is every] for every in (True, False)
    )
    if not sometimes:
        return f"{listed(always)} tie for first{where}: no detectable difference."
    if len(always) > 1:
        who = f"{listed(always)}, joined in some by {listed(sometimes)}"
    elif always:
        who = f"{always[0]} and at least one of {listed(sometimes)}"
    else:
        who = f"at least two of {listed(sometimes)}"
    return f"First place is a tie{where}, with no detectable difference between {who}."


def _where(data: ReportData, cases: Sequence[Ranking], total: int) -> str:
    if len(cases) == total:
        return {1: "", 2: " in both cases"}.get(total, f" in all {total} cases")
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
    """Said only if it holds for each of the entries."""
    totals = [entry.phases["total"] for entry in entries]
    baselines = {case.baseline for case in cases}
    if len(baselines) > 1 or any(total.claim != "faster" for total in totals):
        return []
    gains = _span([total.speedup.value for total in totals if total.speedup], units.ratio)
    return [f"{gains} as fast as the baseline, {baselines.pop()}"]


def _ahead_of_tied_baseline(cases: Sequence[Ranking]) -> str:
    """Tables test against the baseline alone, so they can say `faster` while first place is open."""
    ahead = [
        best.label
        for case in cases
        if case.baseline in (best := case.fastest["total"]).ties
        and case.ranked()[0].phases["total"].claim == "faster"
    ]
    if not ahead:
        return ""
    return f" Where a table has {listed(ahead)} faster than the baseline, first place takes more evidence."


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
