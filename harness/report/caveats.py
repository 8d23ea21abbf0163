"""List what a reader must know before trusting the numbers."""

from collections.abc import Iterator
from textwrap import shorten

from ..analysis.comparability import differences, group_notes
from ..analysis.gpu_states import disturbances
from ..analysis.grouping import group_by
from ..store.verdict import PREDICTED
from . import units
from .data import ReportData
from .tables.timings import is_loop
from .units import counted
from .wording import format_value, listed, ranks

PREDICTED_SYNCS = "Host synchronisations are predicted with a fake CUDA device, not measured on a GPU."

_PLACEMENTS = {"python-float", "cpu-tensor", "gpu-tensor"}
_LONGEST_DIFFERENCE = 160
_NOTABLE_COST = 1.1


def caveats(data: ReportData) -> list[str]:
    sources = (
        _unfinished,
        _disagreeing,
        _approximate,
        _repeated_rows,
        _oversubscribed,
        _disturbed_gpus,
        _placement,
        _process_groups,
        _copies,
        _recompiling,
        _recurring,
        _resets,
        _single_launch,
        _predicted,
        _missing_files,
    )
    found = [caveat for source in sources for caveat in source(data)]
    return [*dict.fromkeys([*found, *data.run.manifest.notes]), *_run_differences(data)]


def _run_differences(data: ReportData) -> Iterator[str]:
    first, *later = *data.earlier, data.run
    for label, run in zip(data.run_labels[1:], later, strict=True):
        for change in differences(first.manifest, run.manifest):
            text = shorten(change.text, _LONGEST_DIFFERENCE, placeholder=" …")
            yield f"The run of {label} was not set up like the first run. {text}"


def _unfinished(data: ReportData) -> Iterator[str]:
    manifest = data.run.manifest
    if manifest.state == "finished":
        return
    reached = {ranking.case.id for ranking in data.rankings}
    absent = [data.titles[case.id] for case in manifest.cases if case.id not in reached]
    lacks = []
    if absent:
        examples = "; ".join(absent[:2]) + ("; …" if len(absent) > 2 else "")
        lacks.append(f"{len(absent)} of {counted(len(manifest.cases), 'timed case')} ({examples})")
    gaps = (any(e.contender.role == "metric" and not e.verdict for e in r.entries) for r in data.rankings)
    if partial := sum(gaps):
        lacks.append(f"some implementations in {counted(partial, 'case')}")
    timed = {ranking.case.id for ranking in data.rankings if ranking.baseline}
    if manifest.config.get("profile", {}).get("enabled", True) and (bare := timed - data.profiles.keys()):
        lacks.append(f"the profiles of {counted(len(bare), 'case')}")
    state = "was interrupted" if manifest.state == "interrupted" else "is still running, or was killed"
    lacking = f" It lacks {listed(lacks)}." if lacks else ""
    yield (
        f"This run {state}.{lacking} Any scenario that it had not reached is missing too. "
        "To finish it, repeat the command with --resume."
    )


def _disagreeing(data: ReportData) -> Iterator[str]:
    marked = (verdict for verdict in data.run.records.verdicts if verdict.disagrees_with)
    for metric, verdicts in group_by(marked, lambda verdict: verdict.metric).items():
        names = listed(name for one in verdicts for name in (one.contender, *one.disagrees_with))
        why = ", so comparing their times may be unfair" if data.run.manifest.kind == "run" else ""
        yield f"{names} do not all give the same value of {metric}. They may compute different things{why}."


def _approximate(data: ReportData) -> Iterator[str]:
    entries = (entry for ranking in data.rankings for entry in ranking.ranked() if entry.contender.tolerance)
    for contender, alike in group_by(entries, lambda entry: entry.contender).items():
        error = max(entry.verdict.error or 0.0 for entry in alike if entry.verdict)
        yield (
            f"{contender.label} is an approximation. Its relative error was up to {error:.1e}. That is "
            f"within the tolerance of {contender.tolerance:g} that it declares, so it is ranked."
        )


def _repeated_rows(data: ReportData) -> Iterator[str]:
    """Say what padding and other repeats do to each metric on each workload, in the case where it is most."""
    told = (one for one in data.run.records.verdicts if one.repeated_rows or one.padding_error is not None)
    for (metric, workload), verdicts in group_by(told, lambda one: (one.metric, one.scenario)).items():
        worst = max(verdicts, key=lambda one: (one.padding_error or 0, one.repeated_rows or 0))
        where = f"{workload} at {ranks([worst.world_size])}"
        rows = counted(worst.repeated_rows, "row") if worst.repeated_rows else "rows"
        if worst.repeated_rows == 0:
            yield f"padding = true repeats no row of {where}, since the rows divide evenly among the ranks."
        elif worst.unpadded is None:
            yield (
                f"{where} gives {rows} more than once. The value of {metric} counts those repeats, so it is "
                "not the value on a dataset with every row once."
            )
        elif worst.padding_error == 0:
            yield f"The sampler's padding repeats {rows} of {where}, which does not change {metric}."
        else:
            moved = (
                f"moves {metric} by {units.percent(worst.padding_error)}"
                if worst.padding_error
                else f"changes {metric}"
            )
            padded, true = format_value(worst.expected), format_value(worst.unpadded)
            both = f": it is {padded} with the padding, and {true} with every row once"
            shown = both if padded != true else ""  # Large arrays are abridged, and may then read the same.
            yield f"The sampler's padding repeats {rows} of {where}, and {moved}{shown}."


def _oversubscribed(data: ReportData) -> Iterator[str]:
    machine = data.run.manifest.environment
    timed = [ranking.case for ranking in data.rankings if ranking.baseline]
    for shared, cases in group_by(filter(data.oversubscription, timed), data.oversubscription).items():
        sizes = ranks(case.world_size for case in cases)
        unit, each = ("GPU", len(machine.gpus)) if shared.endswith("GPUs") else ("core", machine.cores)
        yield (
            f"{counted(len(cases), 'case')} had {shared} ({sizes} on {counted(each * machine.nodes, unit)}). "
            f"Those times include waiting for a free {unit}, so they do not show how a metric scales."
        )


def _placement(data: ReportData) -> Iterator[str]:
    if any(
        ranking.case.device == "cpu"
        and is_loop(ranking)
        and len({one.impl for one in ranking.case.contenders if not one.replaces_shipped} & _PLACEMENTS) > 1
        for ranking in data.rankings
    ):
        yield (
            "These loops ran on a CPU, where state placement cannot matter. The placements differ only in "
            "Python and tensor code, and their times do not predict a GPU's."
        )


def _disturbed_gpus(data: ReportData) -> Iterator[str]:
    found = [
        (disturbance, case)
        for case, timings in group_by(data.run.records.timings, lambda one: one.case).items()
        for disturbance in disturbances([state for one in timings for state in one.gpus])
    ]
    for disturbance, pairs in group_by(found, lambda pair: pair[0]).items():
        titles = list(dict.fromkeys(data.titles[case] for _, case in pairs))
        more = f" and {len(titles) - 2} more" if len(titles) > 2 else ""
        yield f"{disturbance}. This affects {'; '.join(titles[:2])}{more}."


def _process_groups(data: ReportData) -> Iterator[str]:
    yield from group_notes(data.run)


def _copies(data: ReportData) -> Iterator[str]:
    loops = {ranking.case.id for ranking in data.rankings if is_loop(ranking)}
    if any(one.includes_copies and one.case in loops for one in data.run.records.timings):
        yield (
            "An older metricbench made this run. It counted its own copying of the inputs as part of each "
            "step of a loop, so a metric's share of a step is larger than the run shows."
        )


def _recompiling(data: ReportData) -> Iterator[str]:
    causes = {
        "recompiled_for_new_shapes": "for each new shape of batch, which padding the batches would avoid",
        "recompiled_for_known_shapes": "although the batches keep their shape, because a shape changes "
        "inside update(), as after a boolean index or torch.cat",
    }
    for field, cause in causes.items():
        profiles = [one for one in data.run.records.profiles if getattr(one, field)]
        for metric, found in group_by(profiles, lambda one: data.run.cases[one.case].metric.label).items():
            most = counted(max(getattr(one, field) for one in found), "update")
            yield (
                f"XLA recompiles {metric} in {listed(one.contender for one in found)} {cause}. "
                f"In a profile, up to {most} caused a compilation. The times do not include compiling, since "
                "every round repeats the same batches."
            )


def _recurring(data: ReportData) -> Iterator[str]:
    """Explain a rank that the median in the table does not account for."""
    rounds = (
        (entry.contender.label, ranking.case.metric.label, entry.phases["total"].round)
        for ranking in data.rankings
        for entry in ranking.ranked()
    )
    if notable := [one for one in rounds if one[2].typical > _NOTABLE_COST * one[2].median > 0]:
        label, metric, worst = max(notable, key=lambda one: one[2].typical / one[2].median)
        others = len({one[0] for one in notable}) - 1
        yield (
            f"{label} has slow rounds of {metric} that recur across launches, so it is ranked by "
            f"{units.duration(worst.typical)} a round, not by its median of {units.duration(worst.median)}."
            + (f" Such rounds also count for {counted(others, 'other implementation')}." if others else "")
        )


def _resets(data: ReportData) -> Iterator[str]:
    for ranking in data.rankings:
        for label, pairs in group_by(ranking.lost_in_reset(), lambda pair: pair[0].contender.label).items():
            others = (second.contender.label for _, second in pairs)
            yield (
                f"{label} does much of its work in reset(), which is not timed. If reset() counted, it would "
                f"be slower than {listed(others)} ({data.titles[ranking.case.id]})."
            )


def _single_launch(data: ReportData) -> Iterator[str]:
    leads = (ranking.fastest["total"].lead for ranking in data.rankings if ranking.fastest)
    if count := sum(lead is not None and lead.interval is None for lead in leads):
        yield (
            f"{counted(count, 'case')} had a single launch (one start of the processes). That gives no "
            "confidence interval, so no difference can be shown. Set timing.launches to 5 or more."
        )


def _predicted(data: ReportData) -> Iterator[str]:
    if any(profile.host_syncs_basis == "predicted" for profile in data.run.records.profiles):
        yield PREDICTED_SYNCS
    if scenarios := listed(
        one.scenario for one in data.run.records.verdicts if one.reason.startswith(PREDICTED)
    ):
        yield f"The verdicts of {scenarios} are predicted with a fake CUDA device, not measured on a GPU."


def _missing_files(data: ReportData) -> Iterator[str]:
    records = data.run.records
    named = {
        "trace": {trace for profile in records.profiles for trace in profile.traces},
        "reproducer": {verdict.reproducer for verdict in records.verdicts if verdict.reproducer},
    }
    for kind, paths in named.items():
        if missing := sum(data.file(path) is None for path in paths):
            verb = "is" if missing == 1 else "are"
            yield f"{missing} of {counted(len(paths), kind)} {verb} missing from the run's folder."
