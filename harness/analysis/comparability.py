"""Find where two stored runs differ in more than the code under test."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import UsageError
from ..store import Contender, Manifest, Run
from .grouping import group_by

_HARDWARE = ("device", "cpu", "cores", "gpus", "nodes", "machine")
# Every implementation runs on these, so a new version changes the baseline's time too.
_PLATFORM = ("python", "torch", "cuda", "nccl")


@dataclass(frozen=True)
class Difference:
    """One difference between two runs. With `blocks_times`, their times cannot be compared."""

    text: str
    blocks_times: bool


def refuse_mixed_backends(runs: Sequence[Run]) -> None:
    """Raise `UsageError` unless all runs are of one back end. Else it would pass for a change in the code."""
    backends = {run.manifest.environment.backend: run for run in runs}
    if len(backends) > 1:
        places = " and ".join(f"{run.path} ran on {name}" for name, run in backends.items())
        raise UsageError(
            f"{places}. Runs of different back ends cannot be compared, since their values, counts and times "
            "differ with no change in the code. Make the runs with the same --backend and --device."
        )


def differences(base: Manifest, new: Manifest) -> list[Difference]:
    """List the differences in hardware, versions and config."""
    old, now = base.environment, new.environment
    hardware = [{name: getattr(environment, name) for name in _HARDWARE} for environment in (old, now)]
    found = [Difference(f"Hardware differs: {text}.", True) for _, text in _changes(*hardware)]
    for name, text in _changes(old.versions, now.versions):
        blocks_times = name.lower() in _PLATFORM and not _python_patch(name, base, new)
        found.append(Difference(f"Versions differ: {text}.", blocks_times))
    configs = [{"command": manifest.kind, **_flat(manifest.config)} for manifest in (base, new)]
    # An axis that is switched off is the same as one that an older version did not have.
    configs = [{key: value for key, value in one.items() if value != [False]} for one in configs]
    # Paths differ between any two checkouts, and the plug-ins are the code under test. The back end is the
    # same in both runs, however it was asked for.
    changes = (text for name, text in _changes(*configs) if name not in ("plugins", "backend"))
    return found + [Difference(f"Configs differ: {text}.", False) for text in changes]


def why_incomparable(base: Run, new: Run, case_id: str, anchor: Contender) -> str | None:
    """Say why a case's ratios to `anchor` cannot be compared between the runs. Return None if they can."""
    if any(difference.blocks_times for difference in differences(base.manifest, new.manifest)):
        return "the runs differ in hardware, or in the versions that the baseline runs on"
    if reason := _timed_differently(base, new, case_id):
        return reason
    library = anchor.impl.partition("-")[0]
    for name, text in _changes(base.manifest.environment.versions, new.manifest.environment.versions):
        if name.removeprefix("pytorch-") == library:
            return f"the baseline itself has changed: {text}"
    cases = base.cases[case_id], new.cases[case_id]
    axes = (
        {name: value or None for name, value in one.axes.items() if name != "predictions"} for one in cases
    )
    settings = [
        {"metric": one.metric.name, **one.params, **its} for one, its in zip(cases, axes, strict=True)
    ]
    changes = [text for _, text in _changes(*settings)]
    return f"the case itself has changed: {'; '.join(changes)}" if changes else None


def group_notes(run: Run) -> list[str]:
    """Say which cases of one rank were timed in a process group, and why."""
    timed = (one for one in run.records.timings if one.process_group and run.cases[one.case].world_size == 1)
    needs = {one.case: tuple(one.group_needed_by) for one in timed}
    notes = []
    for names, cases in group_by(needs, needs.__getitem__).items():
        why = f"which is needed by {', '.join(names)}" if names else "as all runs of that version were"
        more = f" and {len(cases) - 1} more" if len(cases) > 1 else ""
        notes.append(
            f"One rank was timed in a process group, {why} ({cases[0]}{more}). Any implementation that calls "
            "collectives there pays for them, and would not in a program without torch.distributed."
        )
    return notes


def _timed_differently(base: Run, new: Run, case_id: str) -> str | None:
    old, now = (next(one for one in run.records.timings if one.case == case_id) for run in (base, new))
    case = new.cases[case_id]
    if case.world_size == 1 and old.process_group != now.process_group:
        return "one rank was timed in a process group in one run, and without one in the other"
    is_loop = any(contender.role == "no-metric" for contender in case.contenders)
    if is_loop and old.includes_copies != now.includes_copies:
        return "the older run's steps include the harness's copying of the inputs. Make that run again"
    return None


def _python_patch(name: str, base: Manifest, new: Manifest) -> bool:
    """Detect a bug-fix release of Python. Hosted runners take those unasked, and its speed is the same."""
    old, now = (manifest.environment.versions.get(name, "").split(".")[:2] for manifest in (base, new))
    return name.lower() == "python" and old == now


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield name, f"{name} was {old.get(name, 'absent')} and is {new.get(name, 'absent')}"


def _metric(spec: Mapping[str, Any]) -> str:
    return f"{spec.get('label')} {spec.get('params') or ''}".strip()


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif key == "study" and isinstance(value, list):
            flat |= _flat({f"{key}[{index}]": study for index, study in enumerate(value)}, prefix)
        elif key == "metrics" and isinstance(value, list):
            flat[prefix + key] = [_metric(one) if isinstance(one, dict) else one for one in value]
        else:
            flat[prefix + key] = value
    return flat
