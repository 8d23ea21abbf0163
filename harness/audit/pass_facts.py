"""Says what happened to the data and the model in each evaluation pass. These are facts, and no findings."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..inputs.samples import BEYOND_CHANCE, Samples, changes, joined
from ..report.units import counted
from ..report.wording import as_sentences, listed
from .events import Model, Origin
from .loaded_rows import Untraceable, loaded_rows
from .logs import RecordedJob, RecordedPass, read_value

MODELS_DIFFER = "models-differ"
_MOST_SENTENCES = 5


@dataclass(frozen=True)
class PassFacts:
    """The rows of one pass, over all ranks and workers."""

    delivered: int
    """With repeats."""
    complete: bool
    """Whether every rank's loop went on to the end of its loader."""
    ranks: int
    size: int | None = None
    """The dataset's length, if the ranks read one dataset by its indices."""
    seen: int | None = None
    """The number of different rows, under the same condition."""
    stream: bool = False
    same_ranks: bool = False
    """Whether two ranks delivered the same sequence from a stream."""
    same_workers: bool = False
    """Whether two workers of one rank did."""
    workers: int = 0
    models: str = ""
    """How the ranks' models differ, if they do."""
    models_compared: bool = False
    training_mode: str = ""
    """Which layer ran as in training, if one did."""

    @property
    def repeated(self) -> int:
        return 0 if self.seen is None else self.delivered - self.seen

    @property
    def never_seen(self) -> int:
        return 0 if self.size is None or self.seen is None else self.size - self.seen

    @property
    def is_regular(self) -> bool:
        """Whether nothing shows that a row was repeated or left out, or that the models differ."""
        repeats = self.repeated or self.same_ranks or self.same_workers
        return self.complete and not (repeats or self.never_seen or self.models)


def pass_facts(job: RecordedJob, origin: Origin) -> PassFacts:
    passes = {rank: log.passes[origin] for rank, log in job.ranks.items() if origin in log.passes}
    facts = PassFacts(
        delivered=sum(sum(one.counts) for one in passes.values()),
        complete=all(one.complete for one in passes.values()),
        ranks=len(passes),
        stream=any(one.start.stream for one in passes.values()),
        workers=max((one.start.workers for one in passes.values()), default=0),
        models=models_differ(job, origin),
        models_compared=len(_comparable_models(job, origin)) > 1,
        training_mode=in_training_mode(job, origin),
    )
    if not facts.delivered or any(None in log.stopped for log in job.ranks.values()):
        return facts
    if facts.stream:
        sequences = [_sequences(one) for one in passes.values()]
        return replace(
            facts,
            same_ranks=_any_equal([joined(of_rank) for of_rank in sequences if of_rank]),
            same_workers=any(map(_any_equal, sequences)),
        )
    try:
        rows = loaded_rows(job, origin)
    except Untraceable:
        return facts
    # A loader that never ends, so as to keep its workers, is read for as many batches as the dataset gives.
    return replace(
        facts, size=rows.size, seen=rows.distinct, complete=facts.complete or rows.distinct == rows.size
    )


def models_differ(job: RecordedJob, origin: Origin) -> str:
    """Say how the ranks' models differed in a pass. Return "" if they did not, or that is not known."""
    by_rank = list(_comparable_models(job, origin).values())
    names = [
        name
        for models in by_rank[1:]
        for first, other in zip(by_rank[0], models, strict=True)
        for name, fingerprint in (first.weights or {}).items()
        if not fingerprint.matches((other.weights or {})[name])
    ]
    if not names:
        return ""
    statistics = all(name.endswith(("running_mean", "running_var")) for name in names)
    what = "batch-norm statistics" if statistics else "weights"
    return f"the ranks' models differ in their {what} ({listed(names, 2)})"


def in_training_mode(job: RecordedJob, origin: Origin) -> str:
    """Say so if a pass ran dropout or batch norm as in training. Otherwise return ""."""
    models = (model for log in job.ranks.values() for model in log.models.get(origin, []))
    layer = next(filter(None, (model.layer_in_training_mode for model in models)), "")
    return f"the model's {layer} is in training mode, which model.eval() would switch off" if layer else ""


def describe_passes(jobs: list[RecordedJob]) -> list[str]:
    """Describe the evaluation passes. Those of one loop that went alike share a sentence."""
    found = [
        (_place(origin), pass_facts(job, origin))
        for job in jobs
        for origin, purpose in job.purposes.items()
        if purpose == "evaluation" and any(origin in log.passes for log in job.ranks.values())
    ]
    kinds = Counter(found)
    shown = set(sorted(kinds, key=lambda kind: kind[1].is_regular)[:_MOST_SENTENCES])
    sentences = []
    for (place, facts), count in kinds.items():
        if (place, facts) in shown:
            which = "the evaluation pass" if count == 1 else f"each of {count} evaluation passes"
            sentences.append(f"In {which} {place}, {describe(facts)}")
    if others := [facts for place, facts in found if (place, facts) not in shown]:
        irregular = sum(not facts.is_regular for facts in others)
        sentences.append(
            f"This list leaves out {counted(len(others), 'more evaluation pass', 'more evaluation passes')}. "
            f"In {irregular} of them, rows were repeated or never seen, or the ranks' models differed."
        )
    return sentences


def describe(facts: PassFacts) -> str:
    """Say who saw which rows, in a clause that goes on from "In the pass, ...", and then the other facts."""
    ranks, rows = counted(facts.ranks, "rank"), counted(facts.delivered, "row")
    if facts.size is not None:
        seen = f"{ranks} saw {facts.seen} of the dataset's {counted(facts.size, 'row')}"
        repeats = counted(facts.repeated, "row was a repeat", "rows were repeats")
        more = [f"the loaders delivered {rows}, so {repeats}" if facts.repeated else "no row was repeated"]
    elif facts.stream:
        seen, more = f"{ranks} saw {rows} of a stream", [describe_same_sequences(facts)]
    else:
        seen, more = f"{ranks} saw {rows}, which the audit cannot trace to one dataset", []
    if not facts.complete:
        more.append("the loop stopped before the loader's end")
    if facts.models_compared:
        more.append(facts.models or "the ranks' models are equal")
    return f"{seen}. {as_sentences(*more, facts.training_mode)}".strip()


def describe_same_sequences(facts: PassFacts) -> str:
    """Say whether the ranks or workers that read a stream delivered the same sequence."""
    readers = {"ranks": facts.same_ranks} if facts.ranks > 1 else {}
    if facts.workers > 1:
        readers["loader workers"] = facts.same_workers
    if same := [name for name, is_same in readers.items() if is_same]:
        return f"{listed(same)} delivered the same sequence of rows"
    return f"no two {' or '.join(readers)} were seen to deliver the same sequence" if readers else ""


def _place(origin: Origin) -> str:
    """A library runs the loop where the stack has none of the script's lines."""
    lines = [f" at {Path(file).name}:{line}" for file, line in origin.stack[:1]]
    return "".join([f"over {origin.kind}", *lines])


def _comparable_models(job: RecordedJob, origin: Origin) -> dict[int, list[Model]]:
    """Return the models of the ranks that called the same ones as the first. A pipeline's stages do not."""
    called = {
        rank: models
        for rank, log in job.ranks.items()
        if (models := [model for model in log.models.get(origin, []) if model.weights])
    }
    names = {rank: [list(model.weights or {}) for model in models] for rank, models in called.items()}
    return {rank: models for rank, models in called.items() if names[rank] == names[min(names)]}


def _sequences(recorded: RecordedPass) -> list[Samples]:
    """Return the rows that each of a rank's workers delivered."""
    by_worker = defaultdict(list)
    for blob, worker in zip(recorded.batches, recorded.workers, strict=True):
        by_worker[worker].append(read_value(blob)[1])
    return [joined(samples) for samples in by_worker.values()]


def _any_equal(sequences: list[Samples]) -> bool:
    """Tell whether two sequences are equal. Rows that hardly change could be so by chance."""
    telling = [one for one in sequences if changes(one) >= min(BEYOND_CHANCE, len(one) - 1) > 0]
    return any(np.array_equal(one, other) for at, one in enumerate(telling) for other in telling[:at])
