"""The supervisor's handle on a running group of ranks: it sends calls and notices hangs and crashes."""

import pickle
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from multiprocessing.connection import wait
from threading import Event
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..errors import MachineFault
from .failure import JobFailed, TimeOut, diagnose, fault_of_the_machine, node_lost
from .messages import (
    AgentFailed,
    Call,
    CallResult,
    Channel,
    Heartbeat,
    Query,
    QueuedCollective,
    Reply,
    Returned,
    StackSample,
)
from .pickling import dumps
from .rank import Rank

P = ParamSpec("P")
T = TypeVar("T")

_HEARTBEAT_SECONDS = 0.25
_GRACE_SECONDS = 1.5
_CONFIRMING_SECONDS = 0.5
_SILENCE_SECONDS = 60.0
"""A node agent that does not answer for this long is on a node that is gone."""
_IDLE_SHARE = 0.08
"""A rank that uses less of a core than this is idle. One that waits in gloo uses a little, for polling."""
_ASLEEP_HEARTBEATS = 4
_FEW_EXCHANGES = 4
"""A rank that wakes and writes more often than this is passing messages. Each stack sample counts as one."""


class Group(AbstractContextManager["Group"]):
    def __init__(
        self,
        agents: Mapping[Channel, int],
        world_size: int,
        timeout: float,
        deadlock: float,
        spin: float,
        cancelled: Event,
    ) -> None:
        """`agents` maps each node agent to its node, in the order of their ranks.

        `deadlock` is how long all ranks must sleep in collectives for that to count as a hang. After `spin`
        seconds without progress, ranks that use a core are checked for collectives that cannot finish.
        """
        self.world_size = world_size
        self.calls = 0
        """How many calls the ranks have been sent. It is 0 for ranks that have run nothing yet."""
        self._agents = dict(agents)
        self._timeout = timeout
        self._deadlock = deadlock
        self._spin = spin
        self._cancelled = cancelled
        self._joined = False
        self._results: dict[int, CallResult] = {}
        self._replies: dict[Channel, Reply] = {}
        self._last_logs = [""] * world_size

    def call(self, function: Callable[Concatenate[Rank, P], T], *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Run `function(rank, *args)` on every rank.

        Raise `JobFailed` if the job fails, and `MachineFault` if the machine does. Both close the group.
        """
        if self.closed:
            raise RuntimeError("this group of ranks is closed")
        call = Call(dumps((function, args, kwargs)))
        self.calls += 1
        self.join()
        try:
            self._tell(call)
            return self._collect()
        except BaseException:
            self.close()
            raise

    def join(self) -> None:
        """Wait until the ranks have started. It raises and closes as `call` does."""
        try:
            if not self._joined:
                self._collect()
                self._joined = True
        except BaseException:
            self.close()
            raise

    @property
    def closed(self) -> bool:
        return not self._agents

    def logs(self) -> list[str]:
        """Return the end of each rank's output."""
        return self._query(Query.LOGS) if self._agents else self._last_logs

    def close(self) -> None:
        """End the ranks and wait until they are gone, so that they cannot disturb the next measurement."""
        agents, self._agents = self._agents, {}
        for agent in agents:
            with suppress(OSError):
                agent.send(Query.STOP)
        for agent in agents:
            with suppress(EOFError):
                while wait([agent.fileno()], 10):
                    agent.read()
            agent.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _collect(self) -> list[Any]:
        stalls = StallDetector(time.monotonic())
        # Ranks that are still joining sleep while they wait for each other, and run nobody's code.
        timeout = self._timeout if self._joined else max(self._timeout, 30.0 + self.world_size)
        next_sample, next_queue_check = self._deadlock, self._spin
        while not self._listen(lambda: self._ended or self._failed, _HEARTBEAT_SECONDS):
            heartbeats = self._query(Query.HEARTBEATS)
            stalls.observe([one for one in heartbeats if one.rank not in self._results], time.monotonic())
            if stalls.idle_seconds < self._deadlock:
                next_sample = self._deadlock
            if stalls.stalled_seconds < self._spin:
                next_queue_check = self._spin
            late = stalls.stalled_seconds > timeout
            asleep = self._joined and stalls.idle_seconds >= next_sample
            stuck = {}
            if self._joined and (late or stalls.stalled_seconds >= next_queue_check):
                next_queue_check *= 2
                stuck = unmatched(self._query(Query.QUEUED))
            if late or asleep or stuck:
                next_sample *= 2
                time_out = TimeOut(timeout, self._query(Query.COMPUTING)) if late else None
                samples = [_with_queued(one, stuck.get(one.rank)) for one in self._query(Query.STACKS)]
                hangs = late or (self._all_waiting(samples) and (asleep or self._still_stuck(stuck)))
                if hangs and not (self._ended or self._failed):
                    raise self._failure(samples, time_out)
        if self._failed:
            raise self._failure(self._after_grace(), None)
        results, self._results = self._results, {}
        return [pickle.loads(end.payload) for _, end in sorted(results.items()) if isinstance(end, Returned)]

    def _still_stuck(self, stuck: dict[int, QueuedCollective]) -> bool:
        """Look again, since the rank that the others waited for may have arrived just as it was sampled."""
        self._listen(lambda: self._ended or self._failed, _CONFIRMING_SECONDS)
        return unmatched(self._query(Query.QUEUED)) == stuck

    def _after_grace(self) -> list[StackSample]:
        """After one rank fails, let the others get as far as they can, so that the report is repeatable."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while True:
            self._listen(lambda: self._ended, 0.1)
            samples: list[StackSample] = self._query(Query.STACKS)
            if self._all_waiting(samples) or time.monotonic() > deadline:
                return samples

    def _failure(self, samples: list[StackSample], time_out: TimeOut | None) -> JobFailed | MachineFault:
        self._last_logs = [sample.log for sample in samples]
        failure = diagnose(self._results, samples, time_out)
        # A shortage comes first, since it names the folder that is full.
        faults = [*self._query(Query.MACHINE), fault_of_the_machine(failure, self._joined)]
        return MachineFault(faults[0]) if faults[0] else JobFailed(failure)

    @property
    def _ended(self) -> bool:
        return len(self._results) == self.world_size

    @property
    def _failed(self) -> bool:
        return not all(isinstance(outcome, Returned) for outcome in self._results.values())

    def _all_waiting(self, samples: list[StackSample]) -> bool:
        return all(seen.rank in self._results or seen.collective or seen.in_harness for seen in samples)

    def _tell(self, message: Call | Query) -> None:
        for agent, node in self._agents.items():
            try:
                agent.send(message)
            except OSError:
                while wait([agent.fileno()], 0):  # Its last message may say why it is gone.
                    self._take(agent)
                raise node_lost(node) from None

    def _query(self, question: Query) -> list[Any]:
        self._replies = {}
        self._tell(question)
        if not self._listen(lambda: len(self._replies) == len(self._agents), _SILENCE_SECONDS):
            silent = (node for agent, node in self._agents.items() if agent not in self._replies)
            raise node_lost(next(silent))
        return [item for agent in self._agents for item in self._replies[agent].items]

    def _listen(self, satisfied: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not satisfied():
            if self._cancelled.is_set():
                raise CancelledError
            ready = wait([agent.fileno() for agent in self._agents], max(0.0, deadline - time.monotonic()))
            if not ready:
                return False
            for agent in self._agents:
                if agent.fileno() in ready:
                    self._take(agent)
        return True

    def _take(self, agent: Channel) -> None:
        node = self._agents[agent]
        try:
            messages = agent.read()
        except EOFError:
            raise node_lost(node) from None
        for message in messages:
            if isinstance(message, AgentFailed):
                raise node_lost(node, message)
            if isinstance(message, Reply):
                self._replies[agent] = message
            elif isinstance(self._results.get(message.rank), Returned | None):
                self._results.pop(message.rank, None)
                self._results[message.rank] = message


class StallDetector:
    """Tells a job that is stuck from one that is slow, by the heartbeats of its unfinished ranks."""

    def __init__(self, now: float) -> None:
        self._progressed = self._worked = self._now = now
        self._notes: dict[int, int] = {}
        self._at_work: dict[int, Heartbeat] = {}
        self._asleep: Counter[int] = Counter()

    def observe(self, heartbeats: Sequence[Heartbeat], now: float) -> None:
        self._now = now
        notes = {heartbeat.rank: heartbeat.notes for heartbeat in heartbeats}
        if notes != self._notes:
            self._notes, self._progressed = notes, now
        elif not any(map(self._has_worked, heartbeats)):
            self._asleep.update(heartbeat.rank for heartbeat in heartbeats if not heartbeat.runnable)
            return
        self._worked = now
        self._at_work = {heartbeat.rank: heartbeat for heartbeat in heartbeats}
        self._asleep.clear()

    def _has_worked(self, now: Heartbeat) -> bool:
        """On a busy machine, a rank in a long run of small collectives gets almost no CPU time."""
        before = self._at_work[now.rank]
        # CPU time comes in ticks of 10 ms, so a short stretch is allowed a few.
        computed = now.cpu_seconds - before.cpu_seconds > _IDLE_SHARE * (self._now - self._worked) + 0.03
        return computed or min(now.wakes - before.wakes, now.writes - before.writes) > _FEW_EXCHANGES

    @property
    def stalled_seconds(self) -> float:
        """The time since any rank last wrote a note or returned."""
        return self._now - self._progressed

    @property
    def idle_seconds(self) -> float:
        """The time since any rank last worked. It is 0 unless all are asleep, not just descheduled."""
        asleep = all(self._asleep[rank] >= _ASLEEP_HEARTBEATS for rank in self._notes)
        return self._now - self._worked if asleep else 0.0


def unmatched(queued: Sequence[QueuedCollective]) -> dict[int, QueuedCollective]:
    """Pick, by rank, those that not all members have queued alike. The rest only wait for earlier work."""
    alike = Counter(one.signature for one in queued)
    return {one.rank: one for one in queued if alike[one.signature] < one.members}


def _with_queued(sample: StackSample, queued: QueuedCollective | None) -> StackSample:
    if queued is None or sample.collective:
        return sample
    return replace(sample, collective=queued.name, stack=queued.stack or sample.stack)
