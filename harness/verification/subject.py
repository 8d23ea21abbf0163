"""Verifies one implementation of one metric, and turns the outcomes into records."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..catalog import Definition
from ..launch import Launcher, RankPool
from ..oracle import Oracle
from ..plugins.building import wrong_device
from ..store import Records, Subject, Verdict, file_name, plain
from ..store.verdict import REFERENCE
from .diagnosis import Diagnosis
from .outcome import Outcome
from .program_runner import ProgramRunner
from .reproducers import Reproducers
from .scenario_runner import ScenarioRunner
from .scenarios import NAMES, programs


def verify_subject(
    launcher: Launcher,
    subject: Subject,
    definition: Definition,
    *,
    scenarios: Sequence[str],
    world_sizes: Sequence[int],
    seed: int,
    shrink_seconds: float,
    devices: tuple[str, ...] = ("cpu", "cuda"),
) -> Records:
    """Return a verdict for each scenario and world size that applies, and a reproducer for each failure.

    `devices` are those that the implementation runs on. On any other, no rank is started.
    """
    # The one scenario that needs ranks of another kind goes first, so that the others can share theirs.
    names = sorted((name for name in NAMES if name in scenarios), key=lambda name: name != "no-group")
    with RankPool() as pool, Oracle(definition, launcher) as oracle:
        runner = ProgramRunner(pool, launcher, subject)
        tried = ScenarioRunner(runner, oracle)
        for size in sorted(set(world_sizes)):
            for name in names:
                smallest = size == min(world_sizes)
                drawn = programs(name, definition, subject.metric.params, size, smallest=smallest, seed=seed)
                if launcher.device in devices:
                    tried.run(name, drawn)
                elif drawn:
                    tried.outcomes[name, size] = Outcome("skipped", drawn[0], reason=wrong_device(devices))
        pool.discard()

        records = Records()
        diagnosis = Diagnosis(runner, oracle, tried.failed, shrink_seconds)
        reproducers = Reproducers(launcher, subject)
        for name, size in sorted(tried.outcomes, key=lambda key: (NAMES.index(key[0]), key[1])):
            outcome = tried.outcomes[name, size]
            found = (
                _findings(subject, name, outcome, diagnosis, reproducers, records) if outcome.failed else {}
            )
            records.verdicts.append(_verdict(subject, name, outcome, found))
    return records


def _findings(
    subject: Subject,
    scenario: str,
    outcome: Outcome,
    diagnosis: Diagnosis,
    reproducers: Reproducers,
    records: Records,
) -> dict[str, Any]:
    """Return the fields that only a failure's verdict has, and put its reproducer and log in `records`."""
    if outcome.kind == REFERENCE:
        return {"cause": REFERENCE}
    alone = diagnosis.in_one_process(outcome)
    distributed = None if alone is None else alone.symptom != outcome.symptom
    cause = diagnosis.cause(subject.metric.label, scenario, outcome, distributed)
    name = f"{subject.contender.label}-{subject.metric.label}-{scenario}"
    sized = f"{name}-{outcome.program.world_size}-ranks"
    if scenario not in cause.reproducers:
        path = f"reproducers/{file_name(name)}.py"
        path = f"reproducers/{file_name(sized)}.py" if path in records.files else path
        start = alone if alone and not distributed else outcome
        records.files |= reproducers.write(path, scenario, diagnosis.smallest(start, cause))
        cause.reproducers[scenario] = path
    if outcome.failure:
        records.files[f"logs/{file_name(sized)}.log"] = outcome.failure.log_text().encode(errors="replace")
    return {
        "rank_values": [plain(value) for value in outcome.values],
        "expected": plain(outcome.expectation.value) if outcome.expectation and outcome.values else None,
        "first_rank": outcome.rank,
        "ranks": list(map(asdict, outcome.failure.ranks)) if outcome.failure else [],
        "distributed": distributed,
        "cause": cause.name,
        "reproducer": cause.reproducers[scenario],
    }


def _verdict(subject: Subject, scenario: str, outcome: Outcome, findings: dict[str, Any]) -> Verdict:
    return Verdict(
        metric=subject.metric.label,
        impl=subject.contender.impl,
        sync=subject.contender.sync,
        contender=subject.contender.label,
        world_size=outcome.program.world_size,
        scenario=scenario,
        status=outcome.status,
        reason=outcome.reason,
        error=outcome.error,
        **findings,
    )
