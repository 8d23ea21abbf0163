"""Starts and judges the programs that run under NCCL's rules."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from ..backends import backend_for
from ..backends.nccl_rules import RefusedByNccl, follow_nccl_rules
from ..launch import Launcher
from ..store.verdict import PREDICTED
from .outcome import Outcome

NCCL: Final = "nccl"
_ADVICE = (
    'If the metric is not meant for GPUs, register it with devices=("cpu",), or pass device="cpu" to '
    "assert_metric or verify_metric"
)


@dataclass(frozen=True)
class _Prepare:
    """Follows the rules before the plug-ins load, since those may look for a GPU as they are imported."""

    device: str
    then: Callable[[], object] | None

    def __call__(self) -> None:
        follow_nccl_rules(self.device)
        if self.then:
            self.then()


def launcher_with_rules(launcher: Launcher) -> Launcher:
    # Other nodes prepare their ranks by themselves.
    return launcher.replace(prepare=_Prepare(launcher.device, launcher.prepare), cluster=None, spares=None)


def judge_by_rules(outcome: Outcome, device: str) -> Outcome:
    """Fail a refused collective alone. Other faults belong to other scenarios, or to the fake device."""
    label = f"{PREDICTED}: " if backend_for(device).on_host else ""
    for rank in outcome.failure.ranks if outcome.failure else ():
        if rank.raised(RefusedByNccl):
            refusal = (rank.exception or "").partition(": ")[2]
            reason = f"{label}rank {rank.rank}, in {rank.note}: {refusal}. {_ADVICE}"
            return replace(outcome, status="error", kind=NCCL, reason=reason, first_rank=rank.rank)
    if outcome.failed:
        # Skips are listed by their reason, and which rank failed first is chance.
        cause = re.sub(r"^rank \d+", "a rank", outcome.reason)
        reason = f"NCCL's rules could not be tried{' without a GPU' if label else ''}: {cause}"
        return Outcome("skipped", outcome.program, reason=reason)
    return replace(outcome, reason=PREDICTED) if label and outcome.status == "pass" else outcome
