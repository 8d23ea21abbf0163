"""Finds a reported number in each run of `--rerun`, with the passes and the models that it came from."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from .events import Fingerprint, Model, Origin
from .logs import RecordedJob, RecordedPass
from .numbers import ReportedNumber
from .pass_facts import PassFacts, pass_facts

_RANK_NAME = re.compile(r"(rank|gpu|process|worker)\W*\d+", re.IGNORECASE)
_PEEK_BATCHES = 2
"""A script that looks at one batch reads this many, if its loader reads ahead."""


class CannotJudge(Exception):
    """The message says why."""


class ScriptRun:
    """One of the runs, with the numbers that it reported."""

    def __init__(
        self, name: str, jobs: list[RecordedJob], numbers: Iterable[ReportedNumber], failure: str = ""
    ) -> None:
        self.name, self.jobs, self.failure = name, jobs, failure
        """`failure` says why the run is of no use, if it has failed or was not made."""
        self.numbers = list(numbers)
        self.facts = cache(lambda job, origin: pass_facts(jobs[job], origin))
        self._series: dict[object, list[ReportedNumber]] = defaultdict(list)
        for number in self.numbers:
            for name_of_series in _series_names(number):
                self._series[number.rank, name_of_series].append(number)
        self._positions = {
            (id(number), name): at
            for name, series in self._series.items()
            for at, number in enumerate(series)
        }

    def counterpart(self, number: ReportedNumber, run: "ScriptRun", rank: int) -> ReportedNumber | None:
        """Find what a rank of this run reported in place of a number of `run`."""
        for name in _series_names(number):
            ours, theirs = self._series.get((rank, name), []), run._series[number.rank, name]
            if len(ours) == len(theirs):
                return ours[run._positions[id(number), (number.rank, name)]]
        return None


def _series_names(number: ReportedNumber) -> list[tuple[str, ...]]:
    """Numbers are matched in their order: among those of one label or, failing that, of one line too.

    A label may hold a count that differs between the runs, as in `accuracy (52 rows)`.
    """
    label, place = _RANK_NAME.sub("rank", number.label), number.place
    names = [(label,), (label, place), (re.sub(r"\d+", "", label), place, "without counts")]
    return [(number.channel, *name) for name in names]


class Observed:
    """A number in one run, with the passes that it follows."""

    def __init__(self, run: ScriptRun, number: ReportedNumber) -> None:
        self.run, self.number, self.value = run, number, number.value
        self.job = job = run.jobs[number.job] if run.jobs else RecordedJob(1, {})
        evaluations = [origin for origin, purpose in job.purposes.items() if purpose == "evaluation"]
        passes = {origin: self._recorded(origin) for origin in number.passes or evaluations}
        self.passes = _without_warm_ups({origin: one for origin, one in passes.items() if one})
        if not self.passes:
            raise CannotJudge(
                f"in the run {run.name}, the audit saw no loop over a DataLoader before this number was "
                "reported"
            )
        self.facts: list[PassFacts] = [run.facts(number.job, origin) for origin in self.passes]
        order = list(job.purposes)
        self._until_now = order[: max(map(order.index, self.passes)) + 1]

    @property
    def delivered(self) -> int:
        return sum(one.delivered for one in self.facts)

    @property
    def distinct(self) -> int:
        """Rows that cannot be traced count as distinct."""
        return self.delivered - sum(one.repeated for one in self.facts)

    @property
    def has_each_row_once(self) -> bool:
        return all(one.is_regular for one in self.facts)

    @property
    def has_full_batches(self) -> bool:
        """Whether each pass had batches of one size, on all ranks."""
        logs = self.job.ranks.values()
        sizes = ({n for log in logs if at in log.passes for n in log.passes[at].counts} for at in self.passes)
        return all(len(one) == 1 for one in sizes)

    @property
    def batches(self) -> int:
        return sum(len(one.counts) for one in self.passes.values())

    @property
    def models(self) -> list[Model]:
        return [model for origin in self.passes for model in self._models(origin)]

    @property
    def is_random(self) -> bool:
        return any("random" in self.job.signs(origin) for origin in self.passes)

    @property
    def has_trained(self) -> bool:
        return any(self.job.purpose(origin) == "training" for origin in self._until_now)

    def weights(self) -> set[Fingerprint]:
        """Return rank 0's weights in all evaluations so far: it may be the best of them."""
        if not self.models or not all(model.weights for model in self.models):
            return set()
        passes = (origin for origin in self._until_now if self.job.purpose(origin) == "evaluation")
        return {one for at in passes for model in self._models(at) for one in (model.weights or {}).values()}

    def text(self) -> str:
        return f"{self.value:.10g}" if self.number.resolution else f"{self.value:.7g}"

    def _recorded(self, origin: Origin) -> RecordedPass | None:
        return next((log.passes[origin] for log in self.job.ranks.values() if origin in log.passes), None)

    def _models(self, origin: Origin) -> list[Model]:
        return next((log.models[origin] for log in self.job.ranks.values() if origin in log.models), [])


def _without_warm_ups(passes: dict[Origin, RecordedPass]) -> dict[Origin, RecordedPass]:
    """Leave out a pass that only peeks at the first batch, and one on a loader that is then read in full."""
    whole = {one.start.loader for one in passes.values() if one.complete}
    return {
        origin: one
        for origin, one in passes.items()
        if one.complete or not whole or (one.start.loader not in whole and len(one.counts) > _PEEK_BATCHES)
    }
