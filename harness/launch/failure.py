"""Explains a failed job: whether it hung, crashed or raised, on which rank, and where the others were."""

import pickle
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import MachineFault, machine_fault_in
from .messages import JOINING, AgentFailed, CallResult, Died, Raised, Returned, StackSample
from .stacks import type_name

# gloo and Horovod raise no exception of their own when another rank dies, so only the message can tell.
_LOST_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|remote process exited|Horovod has been shut down"
)
_MOST_CHARACTERS = 300


@dataclass(frozen=True)
class RankSnapshot:
    """Where one rank was when its job failed. `blocked` means that it was waiting in a collective."""

    rank: int
    state: Literal["returned", "raised", "died", "blocked", "running"]
    note: str
    log: str
    collective: str | None = None
    stack: str = ""
    exception: str | None = None
    exception_types: tuple[str, ...] = ()
    signal: str | None = None
    exit_code: int | None = None

    def raised(self, kind: type[BaseException]) -> bool:
        """Tell whether the rank's exception, or one that caused it, is an instance of `kind`."""
        return type_name(kind) in self.exception_types


@dataclass(frozen=True)
class Failure:
    status: Literal["hang", "crash", "error"]
    first_rank: int
    reason: str
    ranks: list[RankSnapshot]
    results: dict[int, Any]
    """The return values of the ranks that had returned, by rank."""

    @property
    def first(self) -> RankSnapshot:
        return self.ranks[self.first_rank]

    def log_text(self) -> str:
        parts = [f"{self.status}: {self.reason}"]
        for rank in self.ranks:
            parts += [f"--- rank {rank.rank} {_describe(rank)}", rank.stack.rstrip()]
            parts += ["--- the end of its output", rank.log.rstrip()] if rank.log.strip() else []
        return "\n".join(filter(None, parts)) + "\n"


class JobFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.log_text())
        self.failure = failure


def node_lost(node: int, failed: AgentFailed | None = None) -> MachineFault:
    """Make the error for a node agent that has gone away, with its own reason if it sent one."""
    if failed:
        return MachineFault(f"ranks cannot be run{f' on node {node}' if node else ''}: {failed.reason}")
    return MachineFault(
        f"contact with node {node} was lost" if node else "the process that starts ranks was killed"
    )


@dataclass(frozen=True)
class TimeOut:
    seconds: float
    computing: Collection[int]
    """The ranks that were using a core when the time ran out."""


def diagnose(
    outcomes: Mapping[int, CallResult], samples: Sequence[StackSample], time_out: TimeOut | None
) -> Failure:
    """Build the `Failure`. `outcomes` are in order of arrival."""
    ranks = [_snapshot(outcomes.get(sample.rank), sample) for sample in samples]
    results = {rank: pickle.loads(end.payload) for rank, end in outcomes.items() if isinstance(end, Returned)}
    if failed := [outcome for outcome in outcomes.values() if not isinstance(outcome, Returned)]:
        # A rank that only lost its connection to another is not the cause, even if it reported first.
        first = min(
            failed, key=lambda end: isinstance(end, Raised) and bool(_LOST_PEER.search(end.exception))
        )
        status: Literal["crash", "error"] = "crash" if isinstance(first, Died) else "error"
        return Failure(
            status, first.rank, _one_line(f"rank {first.rank} {_describe(ranks[first.rank])}"), ranks, results
        )
    stuck = min(ranks, key=lambda rank: ("running", "blocked", "returned").index(rank.state))
    doing = dict.fromkeys(time_out.computing if time_out else (), "computing")
    doing |= {sample.rank: "waiting for the GPU" for sample in samples if sample.waits_for_device}
    reason = _one_line(_summarize(ranks, doing))
    if time_out and stuck.note != JOINING:
        advice = "If it only needs longer, as under torch.compile, raise `timeout` in the config"
        reason = f"timed out after {time_out.seconds:g} s: {reason}. {advice}"
    return Failure("hang", stuck.rank, reason, ranks, results)


def fault_of_the_machine(failure: Failure, joined: bool) -> str | None:
    """Describe the failure if its ranks show that the machine caused it. Otherwise return None."""
    # Ranks that fail after another has may only have noticed that, so the first one decides.
    rank = failure.first
    if line := machine_fault_in({"raised": rank.stack, "died": rank.log}.get(rank.state, "")):
        return _one_line(f"rank {rank.rank}{f', in {rank.note}' if rank.note else ''}: {line}")
    if not joined and rank.note in ("", JOINING):
        return f"ranks cannot be started: {failure.reason}"
    return None


def _snapshot(outcome: CallResult | None, seen: StackSample) -> RankSnapshot:
    known: dict[str, Any] = {"rank": seen.rank, "note": seen.note, "log": seen.log}
    match outcome:
        case Raised():
            known |= {"exception": outcome.exception, "exception_types": outcome.exception_types}
            return RankSnapshot(**known, state="raised", stack=outcome.traceback)
        case Died():
            cause = "out of memory" if outcome.out_of_memory else None
            end: dict[str, Any] = {"signal": outcome.signal, "exit_code": outcome.exit_code}
            return RankSnapshot(**known, **end, state="died", exception=cause, stack=seen.stack)
    if outcome is not None or seen.in_harness:
        return RankSnapshot(**known, state="returned")
    state: Literal["blocked", "running"] = "blocked" if seen.collective else "running"
    return RankSnapshot(**known, state=state, collective=seen.collective, stack=seen.stack)


def _describe(rank: RankSnapshot, doing: str = "running") -> str:
    step = f" in {rank.note}" if rank.note else ""
    match rank.state:
        case "returned":
            return "had returned"
        case "raised":
            return f"raised{step}: {rank.exception}"
        case "died" if rank.exception:
            return f"ran {rank.exception}{step}"
        case "died":
            return (
                f"died of {rank.signal}{step}" if rank.signal else f"exited with code {rank.exit_code}{step}"
            )
        case "blocked":
            return f"waited for {rank.collective}{step}"
    return f"was still {doing}{step}"


def _summarize(ranks: Sequence[RankSnapshot], activities: Mapping[int, str]) -> str:
    alike: dict[str, list[str]] = {}
    for rank in ranks:
        alike.setdefault(_describe(rank, activities.get(rank.rank, "running")), []).append(str(rank.rank))
    return "; ".join(
        f"ranks {', '.join(names[:8])}{', ...' if len(names) > 8 else ''} {re.sub('^was', 'were', doing)}"
        if len(names) > 1
        else f"rank {names[0]} {doing}"
        for doing, names in alike.items()
    )


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]}..."
