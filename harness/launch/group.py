"""A running group of ranks, as the supervisor drives it."""

import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing.connection import wait
from threading import Event
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .channel import Channel
from .failure import JobFailed, NodeLost, diagnose
from .messages import Answer, Ask, Call, Outcome, Returned, Sighting
from .pickling import dumps
from .rank import Rank
from .stalls import Progress

P = ParamSpec("P")
T = TypeVar("T")

_PULSE_SECONDS = 0.25
_GRACE_SECONDS = 1.5
_SILENCE_SECONDS = 60.0
"""A warden that does not answer for this long is on a node that is gone."""


class Group:
    def __init__(
        self, wardens: Sequence[Channel], world_size: int, timeout: float, deadlock: float, cancelled: Event
    ) -> None:
        """`deadlock` is how long all ranks must sleep in collectives for that to count as a hang."""
        self.world_size = world_size
        self._wardens = list(wardens)
        self._timeout = timeout
        self._deadlock = deadlock
        self._cancelled = cancelled
        self._joined = False
        self._outcomes: dict[int, Outcome] = {}
        self._answers: dict[Channel, Answer] = {}
        self._last_logs = [""] * world_size

    def call(self, function: Callable[Concatenate[Rank, P], T], *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Run `function(rank, *args)` on every rank. After `JobFailed` the group is closed."""
        if not self._wardens:
            raise RuntimeError("this group of ranks is closed")
        call = Call(dumps((function, args, kwargs)))
        try:
            if not self._joined:
                self._collect()
                self._joined = True
            self._tell(call)
            return self._collect()
        except BaseException:
            self.close()
            raise

    def logs(self) -> list[str]:
        """The end of each rank's output."""
        return self._ask(Ask.LOGS) if self._wardens else self._last_logs

    def close(self) -> None:
        """Returns when the ranks are gone, so that they cannot disturb the next measurement."""
        wardens, self._wardens = self._wardens, []
        for warden in wardens:
            with suppress(OSError):
                warden.send(Ask.STOP)
        for warden in wardens:
            with suppress(EOFError):
                while wait([warden.fileno()], 10):
                    warden.read()
            warden.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _collect(self) -> list[Any]:
        progress = Progress(time.monotonic())
        # Ranks that are still joining sleep while they wait for each other, and run nobody's code.
        timeout = self._timeout if self._joined else max(self._timeout, 30.0 + self.world_size)
        next_look = self._deadlock
        while not self._listen(lambda: self._ended or self._failed, _PULSE_SECONDS):
            pulses = self._ask(Ask.PULSES)
            progress.observe(
                [pulse for pulse in pulses if pulse.rank not in self._outcomes], time.monotonic()
            )
            if progress.idle_seconds < self._deadlock:
                next_look = self._deadlock
            late = progress.stalled_seconds > timeout
            if late or (self._joined and progress.idle_seconds >= next_look):
                next_look *= 2
                sightings = self._ask(Ask.SIGHTINGS)
                if not (self._ended or self._failed) and (late or self._all_waiting(sightings)):
                    raise self._failure(sightings, timeout if late else None)
        if self._failed:
            raise self._failure(self._after_grace(), None)
        outcomes, self._outcomes = self._outcomes, {}
        return [pickle.loads(end.payload) for _, end in sorted(outcomes.items()) if isinstance(end, Returned)]

    def _after_grace(self) -> list[Sighting]:
        """Let the others get as far as they can, so that the account does not depend on who was quick."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while True:
            self._listen(lambda: self._ended, 0.1)
            sightings: list[Sighting] = self._ask(Ask.SIGHTINGS)
            if self._all_waiting(sightings) or time.monotonic() > deadline:
                return sightings

    def _failure(self, sightings: list[Sighting], waited: float | None) -> JobFailed:
        self._last_logs = [sighting.log for sighting in sightings]
        return JobFailed(diagnose(self._outcomes, sightings, waited))

    @property
    def _ended(self) -> bool:
        return len(self._outcomes) == self.world_size

    @property
    def _failed(self) -> bool:
        return not all(isinstance(outcome, Returned) for outcome in self._outcomes.values())

    def _all_waiting(self, sightings: list[Sighting]) -> bool:
        return all(seen.rank in self._outcomes or seen.collective or seen.in_harness for seen in sightings)

    def _tell(self, message: Call | Ask) -> None:
        for node, warden in enumerate(self._wardens):
            try:
                warden.send(message)
            except OSError:
                raise _lost(node) from None

    def _ask(self, question: Ask) -> list[Any]:
        self._answers = {}
        self._tell(question)
        if not self._listen(lambda: len(self._answers) == len(self._wardens), _SILENCE_SECONDS):
            raise _lost(
                next(node for node, warden in enumerate(self._wardens) if warden not in self._answers)
            )
        return [item for warden in self._wardens for item in self._answers[warden].items]

    def _listen(self, satisfied: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        nodes = {warden.fileno(): node for node, warden in enumerate(self._wardens)}
        while not satisfied():
            if self._cancelled.is_set():
                raise CancelledError
            ready = wait(list(nodes), max(0.0, deadline - time.monotonic()))
            if not ready:
                return False
            for descriptor, node in nodes.items():
                if descriptor in ready:
                    self._take(node)
        return True

    def _take(self, node: int) -> None:
        warden = self._wardens[node]
        try:
            messages = warden.read()
        except EOFError:
            raise _lost(node) from None
        for message in messages:
            if isinstance(message, Answer):
                self._answers[warden] = message
            elif isinstance(self._outcomes.get(message.rank), Returned | None):
                self._outcomes.pop(message.rank, None)
                self._outcomes[message.rank] = message


def _lost(node: int) -> NodeLost:
    return NodeLost(
        f"contact with node {node} was lost" if node else "the process that starts ranks was killed"
    )
