"""Cuts a plan into tasks, which are the units that are stored and resumed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from .. import profiling, timing
from ..backends import backend_for
from ..store import Case, Records, Subject
from ..store.journal import case_task, subject_task
from ..verification.subject import verify_subject
from .capacity import sizes_at_once
from .selection import profiled
from .setup import Setup

Passed = set[tuple[str, str]]
"""Pairs of a case and a contender that was right in it."""

_CASES_A_GPU_LAUNCH = 8


@dataclass(frozen=True)
class Task:
    stage: str
    title: str
    keys: tuple[str, ...]
    """The lines that the run's journal gets once the task is stored."""
    run: Callable[[Callable[[str], None]], Records]


def stages(setup: Setup, done: set[str], passed: Passed) -> list[list[Task]]:
    """List each stage's tasks that are not `done`. The caller adds to `passed` before the profiles start."""

    def batches(stage: str) -> list[list[Case]]:
        cases = [case for case in setup.plan.cases if done.isdisjoint(journal_keys(stage, [case]))]
        return _batches(cases, loops_apart=stage == "timing")

    scenarios = [_verify(setup, subject) for subject in setup.plan.subjects]
    scenarios = [task for task in scenarios if not done.issuperset(task.keys)]
    if setup.manifest.kind == "verify":
        return [[_check(setup, cases) for cases in batches("checking")], scenarios]
    profiles = [_profile(setup, cases, passed) for cases in batches("profiling")]
    timed = [_time(setup, cases) for cases in batches("timing")]
    return [timed, profiles if setup.request.config.profile.enabled else [], scenarios]


def journal_keys(stage: str, cases: Sequence[Case]) -> tuple[str, ...]:
    return tuple(case_task(stage, case.id) for case in cases)


def _batches(cases: list[Case], *, loops_apart: bool) -> list[list[Case]]:
    """Group the cases that share their launches. That is done on a GPU only, where a start takes seconds."""
    if not cases or not backend_for(cases[0].device).starts_slowly:
        return [[case] for case in cases]

    def shape(case: Case) -> tuple[int, int, bool]:
        return case.world_size, case.threads, loops_apart and case.workload != "metric-only"

    batches = []
    for _, group in groupby(sorted(cases, key=shape), shape):
        alike = list(group)
        batches += [alike[at : at + _CASES_A_GPU_LAUNCH] for at in range(0, len(alike), _CASES_A_GPU_LAUNCH)]
    return batches


def _case_task(stage: str, cases: Sequence[Case], run: Callable[..., Records]) -> Task:
    title = cases[0].id + (f" and {len(cases) - 1} more" if len(cases) > 1 else "")
    return Task(stage, title, journal_keys(stage, cases), run)


def _time(setup: Setup, cases: list[Case]) -> Task:
    run = partial(timing.time_cases, setup.launcher, cases)
    return _case_task("timing", cases, run)


def _check(setup: Setup, cases: list[Case]) -> Task:
    return _case_task("checking", cases, partial(timing.verify_cases, setup.launcher, cases))


def _profile(setup: Setup, cases: list[Case], passed: Passed) -> Task:
    def run(_: object) -> Records:
        traces, impls = setup.request.config.profile.traces, profiled(setup.request, setup.inventory)
        chosen = cases if impls is None else [_with_only(impls, case) for case in cases]
        return profiling.profile_cases(setup.launcher, chosen, passed, traces=traces)

    return _case_task("profiling", cases, run)


def _with_only(impls: set[str], case: Case) -> Case:
    contenders = tuple(one for one in case.contenders if one.impl in impls)
    return case.model_copy(update={"contenders": contenders})


def _verify(setup: Setup, subject: Subject) -> Task:
    key = subject_task(subject.metric.label, subject.contender.label)
    title = f"{subject.contender.label} {subject.metric.label}"
    return Task("verifying", title, (key,), lambda _: verify_planned(setup, subject))


def verify_planned(setup: Setup, subject: Subject) -> Records:
    """Put the subject through the plan's scenarios, at the plan's world sizes."""
    plan, config = setup.plan, setup.request.config
    name, own = (subject.metric.name, subject.contender.impl), setup.own.batches.get(subject.metric.label)
    (info,) = (info for info in setup.inventory.implementations if (info.metric, info.name) == name)
    return verify_subject(
        setup.launcher,
        subject,
        setup.inventory.definitions[subject.metric.name],
        scenarios=plan.scenarios,
        world_sizes=plan.world_sizes,
        seed=config.seed,
        shrink_seconds=config.verify.shrink_seconds,
        devices=info.devices,
        own=own,
        shipped=info.shipped,
        extra_size=plan.extra_size,
        sizes_at_once=sizes_at_once(setup, subject),
    )
