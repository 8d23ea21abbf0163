"""Verifies one implementation of one metric, and turns the outcomes into records."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from ..backends import DEVICES, Backend, backend_for
from ..catalog import Definition
from ..errors import Unsupported
from ..inputs.own import OwnBatches
from ..judge.one_process import OneRank, is_constant
from ..judge.reference import Reference, ReferenceInRank
from ..launch import Launcher, RankPool
from ..plugins.building import builder, wrong_device
from ..plugins.registry import find_definition
from ..store import Records, Subject, Verdict, file_name
from ..store.verdict import REFERENCE
from .diagnosis import Diagnosis
from .expected import Expecter
from .outcome import Outcome
from .program import Program, Source
from .reproducers import Reproducers
from .runners import ProgramRunner, ScenarioRunner
from .scenarios import NAMES, SCENARIOS, DrawnSource, NotTried, OwnSource

_CONSTANT = (
    "every part of your batches gives the same value, so even a metric that never merges its ranks would "
    "pass. Give batches that differ more"
)


def verify_subject(
    launcher: Launcher,
    subject: Subject,
    definition: Definition,
    *,
    scenarios: Sequence[str],
    world_sizes: Sequence[int],
    seed: int,
    shrink_seconds: float,
    devices: tuple[str, ...] = DEVICES,
    own: OwnBatches | Unsupported | None = None,
    shipped: bool = False,
    extra_size: int | None = None,
    sizes_at_once: int = 1,
) -> Records:
    """Return a verdict for each scenario and world size that applies, and a reproducer for each failure.

    `devices` are those that the implementation runs on. On any other, no rank is started. Scenarios are cut
    from the batches `own`, and are also drawn by the metric's input kind unless those batches are unlike it.
    A few scenarios on merging also run at `extra_size` ranks. `sizes_at_once` world sizes run side by side.
    """
    # The one scenario that needs ranks of another kind goes first, so that the others can share theirs.
    names = [name for name in NAMES if name in scenarios]
    names.sort(key=lambda name: not SCENARIOS[name].without_group)
    smallest = min(world_sizes)
    drawn = DrawnSource(definition, subject.metric.params, seed, smallest, shipped)
    if isinstance(own, Unsupported):
        skipped = Outcome(
            "skipped", Program(smallest, (), drawn), reason=f"its batches could not be loaded: {own}"
        )
        return Records([_verdict(subject, definition, scenarios[0], skipped, {})])
    params = own and own.params(definition.kind, subject.metric.params)
    sources: list[Source] = [drawn] if own is None or definition.takes_drawn_rows(own) else []
    if own:
        sources.append(OwnSource(definition, subject.metric.params, seed, own))
    programs = _Programs(sources, smallest, launcher.backend, devices)
    sizes = sorted({*world_sizes, extra_size or world_sizes[0]})
    by_size = {
        size: [one for one in names if size in world_sizes or SCENARIOS[one].at_more_ranks] for size in sizes
    }
    with (
        RankPool() as pool,
        (
            ReferenceInRank(definition, launcher, find_definition)
            if definition.in_plugin
            else Reference(definition)
        ) as reference,
        OneRank(builder(subject.metric.name, subject.contender), launcher) as one_process,
        ThreadPoolExecutor(sizes_at_once) as threads,
    ):
        on_own = (one_process, own, definition.resolve(params or {})) if own else None
        expecter = Expecter(reference, subject.contender.tolerance, on_own)

        def new_runner(ranks: RankPool) -> ScenarioRunner:
            return ScenarioRunner(ProgramRunner(ranks, launcher, subject), expecter, shipped=shipped)

        try_sizes = partial(_try_sizes, new_runner, programs, by_size)
        first, *others = (sizes[start::sizes_at_once] for start in range(sizes_at_once))
        elsewhere = threads.map(try_sizes, others)
        tried = try_sizes(first)
        tried.take_over(elsewhere)
        if launcher.device not in devices and len(names) > 1:
            # A prediction alone must not make a run pass in which the implementation could not be tried.
            tried.skip_passes(wrong_device(devices))
        elif (
            own
            and drawn not in sources
            and sizes[-1] > 1
            and is_constant(one_process, params or {}, own.batches)
        ):
            tried.skip_passes(_CONSTANT)

        records = Records()
        diagnosis = Diagnosis(ProgramRunner(pool, launcher, subject), expecter, tried.failed, shrink_seconds)
        explainer = _Explainer(subject, diagnosis, Reproducers(launcher, subject), records)
        for name, size in sorted(tried.outcomes, key=lambda key: (NAMES.index(key[0]), key[1])):
            outcome = tried.whole((name, size))
            fields = explainer.explain(name, outcome, shipped) if outcome.failed else {}
            records.verdicts.append(_verdict(subject, definition, name, outcome, fields))
    return records


@dataclass(frozen=True)
class _Programs:
    """Chooses the programs of each scenario that one implementation can run on this machine."""

    sources: Sequence[Source]
    smallest: int
    """The smallest world size that is verified. What is not tried at any size is reported only there."""
    backend: Backend
    devices: tuple[str, ...]
    """Those that the implementation runs on."""

    def of(self, scenario: str, size: int) -> Iterator[Program]:
        """Yield the programs one by one. If there are none, raise `NotTried` where users should know why."""
        played, reason = False, None
        try:
            for program in (
                one for source in self.sources for one in source.programs(SCENARIOS[scenario], size)
            ):
                if self._applies(program) and (reason := self._obstacle(program)) is None:
                    played = True
                    yield program
        except NotTried as cause:
            if size == self.smallest and len(self.sources) == 1:
                reason = f"not tried: {cause}"
        if reason and not played:
            raise NotTried(reason)

    def _applies(self, program: Program) -> bool:
        """Tell whether the program is worth a verdict, be that only a skip."""
        if program.needs_gpu and self.backend.on_host and program.world_size != self.smallest:
            return False
        if program.needs_gpu or program.setting == "nccl-rules":
            meant_for_gpus = any(backend_for(device).uses_nccl for device in self.devices)
            return meant_for_gpus and self.backend.tries_gpu_scenarios
        return True

    def _obstacle(self, program: Program) -> str | None:
        """Say why the program cannot run here, if it cannot."""
        if program.needs_gpu and self.backend.on_host:
            return "needs a GPU"
        # A program on a fake GPU runs anywhere, unless one process must give its value on this device.
        anywhere = program.setting == "nccl-rules" and not program.source.asks_one_process
        return None if anywhere or self.backend.device in self.devices else wrong_device(self.devices)


def _try_sizes(
    new_runner: Callable[[RankPool], ScenarioRunner],
    programs: _Programs,
    scenarios: Mapping[int, Sequence[str]],
    sizes: Sequence[int],
) -> ScenarioRunner:
    with RankPool() as pool:
        tried = new_runner(pool)
        for size in sizes:
            for name in scenarios[size]:
                try:
                    tried.run(name, programs.of(name, size))
                except NotTried as reason:
                    nothing = Program(size, (), programs.sources[0])
                    tried.outcomes[name, size] = Outcome("skipped", nothing, reason=str(reason))
    return tried


class _Explainer:
    """Works out the fields that only a failure's verdict has, and stores its reproducer and log."""

    def __init__(
        self, subject: Subject, diagnosis: Diagnosis, reproducers: Reproducers, records: Records
    ) -> None:
        self._subject = subject
        self._diagnosis = diagnosis
        self._reproducers = reproducers
        self._files = records.files

    def explain(self, scenario: str, outcome: Outcome, shipped: bool) -> dict[str, Any]:
        if outcome.kind == "reference":
            return {"cause": REFERENCE}
        subject, diagnosis = self._subject, self._diagnosis
        alone = diagnosis.in_one_process(outcome)
        distributed = None if alone is None else alone.symptom != outcome.symptom
        shown = alone if alone and not distributed else outcome
        inherited = outcome.inherited
        cause = diagnosis.cause(subject.metric.label, scenario, outcome, distributed)
        name = f"{subject.contender.label}-{subject.metric.label}-{scenario}"
        sized = f"{name}-{outcome.program.world_size}-ranks"
        if scenario not in cause.reproducers:
            path = f"reproducers/{file_name(name)}.py"
            path = f"reproducers/{file_name(sized)}.py" if path in self._files else path
            # Shrinking takes seconds, and helps only someone who has to find the fault.
            smallest = shown if inherited and not shipped else diagnosis.smallest(shown, cause)
            self._files |= self._reproducers.write(path, scenario, smallest, _reason(smallest, distributed))
            cause.reproducers[scenario] = path
        if outcome.failure:
            self._files[f"logs/{file_name(sized)}.log"] = outcome.failure.log_text().encode(errors="replace")
        return {
            "reason": _reason(outcome, distributed),
            "ranks": list(map(asdict, outcome.failure.ranks)) if outcome.failure else [],
            "distributed": distributed,
            "cause": cause.name,
            "inherited": None if shipped else inherited and inherited.base,
            "remedy": inherited and inherited.remedy,
            "reproducer": cause.reproducers[scenario],
        }


def _reason(outcome: Outcome, distributed: bool | None) -> str:
    reason = _compared(outcome, distributed)
    if outcome.program.remedies and not outcome.inherited:
        return f"{reason} (with a known fault of {outcome.program.remedies[0].base} worked around)"
    return reason


def _compared(outcome: Outcome, distributed: bool | None) -> str:
    """Say what a wrong value on the user's own batches was compared with."""
    if outcome.kind == "definition":
        return f"the value differs from the definition: {outcome.reason}"
    if outcome.kind != "one-process":
        return outcome.reason
    if distributed is not False:
        return f"the ranks' value differs from that of one process on the same batches: {outcome.reason}"
    if outcome.program.setting == "rebatched":
        return (
            "the value depends on how the rows are cut into batches, as a mean of batch means does: "
            f"{outcome.reason}. If you mean that, or if the first dimension is not rows, pass split=False"
        )
    if any(update.mode == "true_as_255" for update in outcome.program.updates):
        return f"the value changes if a true bool is stored as the byte 255 instead of 1: {outcome.reason}"
    return (
        "the value differs from that of a new instance which gets the same batches through plain update() "
        f"calls: {outcome.reason}"
    )


def _verdict(
    subject: Subject, definition: Definition, scenario: str, outcome: Outcome, explained: dict[str, Any]
) -> Verdict:
    if outcome.status == "pass":  # The values of one compute() among many would say nothing.
        outcome = replace(
            outcome, status="skipped" if outcome.random else "pass", rank_values=[], expected=None
        )
    return Verdict(
        metric=subject.metric.label,
        impl=subject.contender.impl,
        sync=subject.contender.sync,
        contender=subject.contender.label,
        world_size=outcome.program.world_size,
        scenario=scenario,
        oracle=definition.oracle,
        **(outcome.verdict_fields() | explained),
    )
