"""Drives one launch of a case on a group of ranks, turn by turn, from the supervisor."""

import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import partial
from itertools import chain
from statistics import fmean, median
from typing import Any

from ..judge.finding import Finding, of_all_ranks
from ..launch import Group, JobFailed
from ..launch.confinement import Blocked
from ..store import Case, Contender, Timings, Verdict
from ..store.epochs import EpochSize
from ..store.shapes import InputShape, merge_shapes
from . import worker
from .cards import CardLog
from .consistency import ConsistencyCheck
from .gathering import ExpectedCache
from .outcome import CaseFailed, Declined, Times, Turn, make_verdict

# The second follows a reset, and comes after DistributedDataParallel has rebuilt its buckets.
WARM_UP_ROUNDS = 2

# A priming update meets cold caches, so its time varies. Beyond this multiple of its median, it has stalled.
_STALLED_PRIMING = 3


@dataclass
class _Samples:
    contender: Contender
    turns: int = 0
    times: list[Times] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    finding: Finding = field(default_factory=lambda: Finding("pass"))
    largest_error: float = 0.0


class CaseRunner:
    """Builds and warms up the contenders, in place of those that the group had. Every turn is verified.

    The constructor and `round` raise `CaseFailed`. `known` is read and updated, so that a case's next launch
    need not run the reference again. A case with no reference needs `consistency`.
    """

    def __init__(
        self,
        group: Group,
        case: Case,
        contenders: Sequence[Contender],
        launch: int,
        known: ExpectedCache | None = None,
        consistency: ConsistencyCheck | None = None,
    ) -> None:
        self._group = group
        self._case = case
        self._launch = launch
        self._consistency = consistency
        self._samples = {contender.label: _Samples(contender) for contender in contenders}
        self._random = random.Random(f"{case.seed} {case.id} {launch}")
        self._updates: list[int] = []
        self._input_bytes: list[float] = []
        self._input_shapes: list[InputShape] = []
        self._epochs: set[EpochSize] = set()
        self._gpus = CardLog(group, case.device, partial(self._call, None))

        self._process_group: bool = self._call(None, worker.clear)[0]
        for label in self._shuffled():
            if (contender := self._samples[label].contender).role == "metric":
                self._call(label, worker.build, case, contender)
        self._call(None, worker.set_up, case, known or {})
        for _ in range(WARM_UP_ROUNDS):
            for label in self._shuffled():
                self._turn(label)
        if known is not None:
            known.clear()
            known.update(self._call(None, worker.cache)[0])

    def round(self, order: Sequence[str] | None = None) -> dict[str, Times]:
        """Time one turn for each label in `order`. By default that is all, in a seeded random order."""
        taken = {label: self._turn(label) for label in (self._shuffled() if order is None else order)}
        for position, (label, times) in enumerate(taken.items()):
            self._samples[label].times.append(times)
            self._samples[label].positions.append(position)
        self._gpus.read()
        return taken

    def timings(self) -> list[Timings]:
        updates = round(fmean(self._updates)) if self._updates else self._case.batches or 1
        input_bytes = round(fmean(self._input_bytes)) if self._input_bytes else None

        def spans(samples: _Samples, name: str) -> list[float]:
            return [seconds for times in samples.times if (seconds := getattr(times, name)) is not None]

        return [
            Timings(
                case=self._case.id,
                contender=label,
                launch=self._launch,
                updates=updates,
                input_bytes=None if samples.contender.role == "data-only" else input_bytes,
                input_shapes=self._input_shapes if samples.contender.role == "metric" else [],
                epoch=EpochSize.of_repeats(list(self._epochs)) if self._epochs else None,
                positions=samples.positions,
                update=_with_priming_stalls(samples.times),
                compute=spans(samples, "compute"),
                device_update=spans(samples, "device_update"),
                device_compute=spans(samples, "device_compute"),
                reset=spans(samples, "reset"),
                process_group=self._process_group,
                includes_copies=False,
                gpus=self._gpus.states(),
            )
            for label, samples in self._samples.items()
            if samples.times
        ]

    def verdict(self, label: str) -> Verdict:
        """Return the contender's passing verdict, with its last values and its largest error so far."""
        samples = self._samples[label]
        finding = replace(samples.finding, error=None if samples.finding.random else samples.largest_error)
        return make_verdict(self._case, samples.contender, **finding.verdict_fields())

    def _shuffled(self) -> list[str]:
        return self._random.sample(sorted(self._samples), len(self._samples))

    def _turn(self, label: str) -> Times:
        samples = self._samples[label]
        samples.turns += 1
        turns: list[Turn] = self._call(label, worker.take_turn, samples.contender)
        for epoch, found in enumerate(zip(*(turn.findings for turn in turns), strict=True), 1):
            ranks = self._consistency.findings(samples.contender, found) if self._consistency else found
            samples.finding = of_all_ranks(ranks)
            self._require_pass(samples, epoch if len(turns[0].findings) > 1 else None)
            samples.largest_error = max(samples.largest_error, samples.finding.error or 0.0)
        if updates := sum(turn.updates for turn in turns):
            self._updates.append(max(turn.updates for turn in turns))
            self._input_bytes.append(sum(turn.input_bytes or 0 for turn in turns) / updates)
        self._input_shapes = merge_shapes(chain(self._input_shapes, *(turn.input_shapes for turn in turns)))
        self._epochs.update(map(EpochSize.of_ranks, zip(*(turn.epochs for turn in turns), strict=True)))
        spans_by_rank = zip(*(astuple(turn.times) for turn in turns), strict=True)
        slowest: list[Any] = [None if None in spans else max(spans) for spans in spans_by_rank]
        return Times(*slowest)

    def _require_pass(self, samples: _Samples, epoch: int | None) -> None:
        finding, label = samples.finding, samples.contender.label
        if finding.status == "pass":
            return
        if finding.status != "wrong":
            raise CaseFailed(finding.status, finding.reason, label, self._passes)
        place = f"rank {finding.first_rank}"
        if samples.turns > 1:
            place += f", round {samples.turns}"
        if epoch:
            place += f", epoch {epoch}"
        evidence, reason = finding.verdict_fields(), f"{place}: {finding.reason}"
        del evidence["status"], evidence["reason"]
        log = [f"wrong: {reason}", f"expected: {finding.expected}"]
        for index, output in enumerate(self._group.logs()):
            log += [f"--- rank {index} gave {finding.rank_values[index]}", output.rstrip()]
        raise CaseFailed("wrong", reason, label, self._passes, evidence, "\n".join(filter(None, log)) + "\n")

    def _call(self, label: str | None, function: Callable[..., Any], *args: Any) -> list[Any]:
        try:
            results = self._group.call(function, *args)
        except JobFailed as failed:
            failure = failed.failure
            if failure.first.raised(Blocked):
                reason = str(failure.first.exception).partition(": ")[2]
                raise CaseFailed("skipped", reason, label, self._passes) from None
            if failure.status == "hang":
                self._require_supported(label, failure.results)
            evidence = {"first_rank": failure.first_rank, "ranks": list(map(asdict, failure.ranks))}
            raise CaseFailed(
                failure.status, failure.reason, label, self._passes, evidence, failure.log_text()
            ) from None
        self._require_supported(label, dict(enumerate(results)))
        return results

    def _require_supported(self, label: str | None, results: dict[int, Any]) -> None:
        declined = sorted(rank for rank, result in results.items() if isinstance(result, Declined))
        if not declined:
            return
        reason = " ".join(results[declined[0]].reason.split()) or "raised Unsupported"
        if len(declined) == self._group.world_size:
            raise CaseFailed("skipped", reason, label, self._passes)
        reason = f"rank {declined[0]} raised Unsupported ({reason}), but not every rank did"
        raise CaseFailed(
            "error", reason, label, self._passes, {"first_rank": declined[0]}, f"error: {reason}\n"
        )

    @property
    def _passes(self) -> int:
        return sum(samples.turns for samples in self._samples.values())


def _with_priming_stalls(turns: Sequence[Times]) -> list[float]:
    """Return each turn's update time, plus any stall in its priming update.

    A cost on every nth update could otherwise fall on that untimed update, and do so in every launch.
    """
    primings = [turn.priming or 0.0 for turn in turns]
    usual = median(primings)
    return [
        turn.update + (priming - usual if priming > _STALLED_PRIMING * usual else 0.0)
        for turn, priming in zip(turns, primings, strict=True)
    ]
