"""Say who is fastest, and by how much.

The *lead* is the winner's speed-up over the fastest implementation that runs other code. A tie with the
winner's own kernel under another name would tell the reader nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from ..analysis.estimates import Estimate
from ..analysis.grouping import group_by
from ..analysis.ranking import Entry, Ranking
from ..analysis.series import PHASES, Phase
from . import units
from .data import ReportData
from .wording import listed

Kind = Literal["alone", "unsure", "tie", "winner"]
"""How first place was decided. `unsure` is a lead from one launch, which has no interval."""


@dataclass(frozen=True)
class Lead:
    """First place in one case. If only the winner's variants compete, they take the part of other code."""

    winner: Entry
    over: Entry | None
    ratio: Estimate | None
    """The time of `over` divided by the winner's."""
    ties: tuple[Entry, ...]
    """Those of other code over which the winner has no detectable lead."""
    as_fast: tuple[Entry, ...]
    """The winner's variants that share first place with it."""

    @property
    def kind(self) -> Kind:
        if self.over is None:
            return "alone"
        if self.ratio is None or self.ratio.interval is None:
            return "unsure"
        return "tie" if self.ties else "winner"


def lead_in(ranking: Ranking, phase: Phase = "total") -> Lead | None:
    """Return first place in a case, or None if nobody is ranked."""
    if not (best := ranking.fastest.get(phase)):
        return None
    entries = {entry.contender.label: entry for entry in ranking.ranked(phase)}
    winner, tied = entries[best.label], tuple(entries[label] for label in best.ties)
    if best.rival is None:
        return Lead(winner, entries[best.runner_up] if best.runner_up else None, best.lead, tied, ())
    undecided = tuple(entries[label] for label in best.undecided)
    variants = tuple(entry for entry in tied if entry.family == winner.family)
    return Lead(winner, entries[best.rival], best.lead_over_rival, undecided, variants)


def leads(rankings: Sequence[Ranking]) -> list[tuple[Ranking, Lead]]:
    """Pair each case in which somebody is ranked with its first place."""
    return [(ranking, lead) for ranking in rankings if (lead := lead_in(ranking))]


def legend(data: ReportData) -> list[str]:
    """Explain the times and leads in a table of the fastest."""
    if not (found := leads(data.rankings)):
        return []
    sentences = ["A round is a series of updates and one compute()."]
    if any(lead.over and lead.over.family != lead.winner.family for _, lead in found):
        shared = _shared_code(found)
        rival = f"fastest that runs other code ({shared})" if shared else "next fastest"
        sentences.append(f"The lead is the speed-up over the {rival}.")
    elif any(lead.over for _, lead in found):
        sentences.append("The lead is the speed-up over the next fastest.")
    return sentences


def undecided(data: ReportData, most: int | None = None) -> list[str]:
    """Say what a tie means, and what would decide each undecided case, or only the first `most` of them."""
    tied = [ranking for ranking, lead in leads(data.rankings) if lead.kind == "tie"]
    still_open = sorted((one for one in data.rankings if one.undecided), key=lambda one: one not in tied)
    sentences = [_what_would_decide(data, ranking) for ranking in still_open[:most]]
    if rest := len(still_open) - len(sentences):
        sentences[-1] += f" The report lists {units.counted(rest, 'more undecided case')}."
    if any(not ranking.undecided for ranking in tied):
        sentences.append("A tie means that no difference between the times could be detected.")
    return sentences


def paragraphs(data: ReportData) -> dict[str, list[str]]:
    """Say who is fastest at each metric, in a paragraph for each group of cases with the same result."""
    if data.run.manifest.kind != "run":  # Nothing was meant to be timed.
        return {}
    found = {}
    for metric, rankings in data.metrics.items():
        groups = sorted(group_by(rankings, _result).values(), key=len, reverse=True)
        found[metric] = [_paragraph(data, cases, len(rankings)) for cases in groups]
    return found


def _what_would_decide(data: ReportData, ranking: Ranking) -> str:
    question = ranking.undecided[0]
    assert question.lead.interval
    low, high = units.bounds(question.lead.value, *question.lead.interval)
    way_out = (
        f"Setting timing.launches = {question.needed} would probably decide it."
        if question.needed
        else "The times are too noisy for more launches to decide it. Use a quieter machine, or more batches."
    )
    case = ", ".join(filter(None, (ranking.case.metric.label, data.short_titles[ranking.case.id])))
    return (
        f"Undecided ({case}): after {question.launches} launches, {question.ahead} "
        f"could be {low} to {high} times as fast as {question.behind}. {way_out}"
    )


def _shared_code(found: Sequence[tuple[Ranking, Lead]]) -> str:
    """Name the variants that a lead passes over, as in `module shares its code with custom-cpu`."""
    variants = [
        (entry.family, entry.contender.name, ranking.case.metric.label)
        for ranking, lead in found
        for entry in ranking.ranked()
        if entry.family == lead.winner.family and entry.contender.name != entry.family
    ]
    families, clauses = group_by(variants, lambda variant: variant[0]), []
    for family, members in families.items():
        names = sorted({name for _, name, _ in members})
        where = f" for {listed((metric for *_, metric in members), 2)}" if len(families) > 1 else ""
        clauses.append(f"{listed(names)} {'use' if len(names) > 1 else 'uses'} {family}'s code{where}")
    return "; ".join(clauses)


def _result(ranking: Ranking) -> tuple[Kind | None, str]:
    """Return what the cases of one paragraph have in common."""
    if (lead := lead_in(ranking)) is None:
        return None, ""
    if lead.kind == "tie":
        return "tie", ""
    beats_other_code = lead.kind == "winner" and lead.over and lead.over.family != lead.winner.family
    return lead.kind, f"family {lead.winner.family}" if beats_other_code else lead.winner.contender.label


def _paragraph(data: ReportData, cases: Sequence[Ranking], total: int) -> str:
    found = [lead for _, lead in leads(cases)]
    where = _where(data, cases, total, negative=not found)
    if not found:
        return f"No implementation was both correct and timed{where}, so none is ranked."
    kind, entries = found[0].kind, [lead.winner for lead in found]
    who = entries[0].contender.label
    if kind == "alone":
        times = units.span([entry.phases["total"].round.typical for entry in entries], units.duration)
        text = f"{who} is correct, and is the only one ranked{where}. A round takes it {times}."
    elif kind == "unsure":
        text = f"{who} had the lowest time{where}, but one launch cannot tell a difference from noise."
    elif kind == "tie":
        entries = [entry for lead in found for entry in (lead.winner, *lead.ties)]
        text = _tie(entries, len(cases), where)
        text += "".join(f" They are {gain}." for gain in _over_baseline(cases, entries))
        text += _phases_that_differ(cases)
    else:
        entries = [entry for lead in found for entry in (lead.winner, *lead.as_fast)]
        text = _win(cases, entries, where)
    hiding = {first.contender.label for case in cases for first, _ in case.lost_in_reset()}
    if names := listed(sorted(hiding & {entry.contender.label for entry in entries})):
        text += f" These times leave out reset(). If it were counted, {names} would fall behind."
    return text + _warning(entries)


def _win(cases: Sequence[Ranking], firsts: Sequence[Entry], where: str) -> str:
    names = [name for name, _ in Counter(entry.contender.label for entry in firsts).most_common()]
    if len(names) == 1:
        subject, text = "It", f"{names[0]} is the fastest correct implementation{where}."
    else:
        subject = "The winner"
        who = listed(names, conjunction="or")
        text = f"The fastest correct implementation{where} is {who}, which run the same code."
    found = [(lead.ratio, lead.over, lead.winner) for _, lead in leads(cases) if lead.ratio and lead.over]
    rivals = list(dict.fromkeys(over.contender.label for _, over, _ in found))
    ratio, over, _ = min(found, key=lambda one: one[0].value)
    span = units.span([each.value for each, _, _ in found], units.ratio)
    if len(found) == 1:
        text += f" {subject} is {span} as fast as {rivals[0]}{_interval(ratio)}."
    else:
        bests = (case.fastest["total"] for case in cases)
        passed_over = any(best.rival not in (None, best.runner_up) for best in bests)
        rival = "the fastest that runs other code" if passed_over else "the next fastest"
        text += f" {subject} is {span} as fast as {rivals[0] if len(rivals) == 1 else rival}."
        text += f" Its narrowest lead is {units.ratio(ratio.value)}{_interval(ratio)}"
        text += "." if len(rivals) == 1 else f", over {over.contender.label}."
    if any(over.contender.label != case.baseline for case, (_, over, _) in zip(cases, found, strict=True)):
        text += "".join(f" It is {gain}." for gain in _over_baseline(cases, [one for *_, one in found]))
    return text


def _tie(entries: Sequence[Entry], cases: int, where: str) -> str:
    times = Counter(entry.contender.label for entry in entries)
    always = [name for name in times if times[name] == cases]
    sometimes = [name for name in times if times[name] != cases]
    if not sometimes:
        return f"{listed(always)} tie for first{where}: there is no detectable difference between them."
    if len(always) > 1:
        who = f"{listed(always)}, who are joined in some cases by {listed(sometimes)}"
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


def _over_baseline(cases: Sequence[Ranking], entries: Sequence[Entry]) -> list[str]:
    """State the gain over the baseline, but only if every one of the entries is faster than it."""
    totals = [entry.phases["total"] for entry in entries]
    baselines = {case.baseline for case in cases}
    if len(baselines) > 1 or any(total.claim != "faster" for total in totals):
        return []
    gains = units.span([total.speedup.value for total in totals if total.speedup], units.ratio)
    return [f"{gains} as fast as the baseline, {baselines.pop()}"]


def _phases_that_differ(cases: Sequence[Ranking]) -> str:
    """Qualify a tie with the baseline where the table of `update()` or `compute()` shows a difference."""
    found = defaultdict(list)
    for case, lead in leads(cases):
        tied = (lead.winner, *lead.ties)
        if any(entry.contender.label == case.baseline for entry in tied):
            for entry, phase in product(tied, PHASES):
                if phase in entry.phases and (claim := entry.phases[phase].claim) in ("faster", "slower"):
                    found[phase, claim, case.baseline].append(entry.contender.label)
    clauses = [
        f"{listed(names)} {'are' if len(set(names)) > 1 else 'is'} {claim} than {baseline} in {phase}()"
        for (phase, claim, baseline), names in found.items()
    ]
    some = " in some cases" if len(cases) > 1 else ""
    return (
        f" The tie is for a whole round, whose parts differ{some}: {'; '.join(clauses)}." if clauses else ""
    )


def _warning(entries: Sequence[Entry]) -> str:
    failing = defaultdict(set)
    for entry in entries:
        if scenarios := failed_scenarios(entry):
            failing[scenarios].add(entry.contender.label)
    clauses = [
        f"{listed(sorted(names))} {'fail' if len(names) > 1 else 'fails'} {scenarios}"
        for scenarios, names in failing.items()
    ]
    return f" But {'; '.join(clauses)}." if clauses else ""


def failed_scenarios(entry: Entry) -> str:
    """Name the scenarios that an entry fails, as in `the scenario float16`. The text is empty for none."""
    names = dict.fromkeys(failure.scenario for failure in entry.scenario_failures)
    return f"the scenario{'s' if len(names) > 1 else ''} {listed(names, 3)}" if names else ""


def _interval(estimate: Estimate) -> str:
    if not estimate.interval:
        return ""
    return " (95% interval {} to {})".format(*units.bounds(estimate.value, *estimate.interval))
