"""Decides how many groups of ranks may exist at once: to verify or profile side by side, and as spares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..inputs.kind import count_classes
from ..launch import Spares
from ..store import Subject
from ..workloads.specs import estimated_bytes
from .setup import Setup

_CONTEXT_BYTES = 1 << 30
"""A generous size for a rank that has run nothing, both on its GPU and on the host."""
_VERIFYING_BYTES = 2 << 30
"""The same for a rank in a scenario."""
_MOST_VERIFIERS = 8
_FEW_CLASSES = 10_000
"""With more, the rows that are drawn for several world sizes would fill the supervisor's memory."""


def verifiers(setup: Setup) -> int:
    """Choose how many subjects are verified at once. A hang costs waiting and no CPU, so 3 pay on 2 cores."""
    machine, free = setup.inventory.environment, setup.inventory.gpu_bytes
    ranks = max(setup.plan.world_sizes)
    if machine.nodes > 1 or ranks > 2 * machine.cores:
        return 1
    limits = [_MOST_VERIFIERS, max(3, machine.cores // ranks), machine.memory_bytes // _VERIFYING_BYTES]
    if machine.gpus:
        # Beside its group, a subject may have a rank that computes the value in one process.
        on_first_card = -(-max(ranks, setup.plan.extra_size or 0) // len(machine.gpus)) + 1
        limits.append(free // 2 // (on_first_card * _VERIFYING_BYTES))
    return max(1, min(limits))


def sizes_at_once(setup: Setup, subject: Subject) -> int:
    """Choose how many of a subject's world sizes are verified at once, in the room that subjects leave."""
    if (count_classes(subject.metric.params) or 0) > _FEW_CLASSES:
        return 1
    return max(1, verifiers(setup) // len(setup.plan.subjects))


def profilers(setup: Setup) -> int:
    """Choose how many cases are profiled at once. Counts do not depend on the load, but traces do."""
    machine, cases = setup.inventory.environment, setup.plan.cases
    if machine.gpus or machine.nodes > 1 or setup.request.config.profile.traces:
        return 1
    # A profile keeps further copies of its batches, and the implementation may make some too.
    definitions = setup.inventory.definitions
    a_rank = _VERIFYING_BYTES + 4 * max(estimated_bytes(one, definitions[one.metric.name]) for one in cases)
    cores = max(case.world_size * case.threads for case in cases)
    return max(1, min(_MOST_VERIFIERS, machine.cores // cores, machine.memory_bytes // (cores * a_rank)))


@contextmanager
def with_spares(setups: Sequence[Setup]) -> Iterator[Sequence[Setup]]:
    """Let these set-ups start groups ahead, if starts are slow, in a quarter of the GPU's free memory."""
    inventory = setups[-1].inventory
    machine = inventory.environment
    if not setups[-1].launcher.backend.starts_slowly:
        yield setups
        return
    ranks = machine.memory_bytes // 2 // _CONTEXT_BYTES
    contexts = inventory.gpu_bytes // 4 // _CONTEXT_BYTES if machine.gpus else ranks
    with Spares(machine.device, ranks=ranks, contexts=contexts, cards=len(machine.gpus) or 1) as spares:
        yield [replace(one, launcher=one.launcher.replace(spares=spares)) for one in setups]
