"""Saves a script's metrics and some of their batches as a plug-in, and registers them when it loads."""

import inspect
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..catalog import DEFINITIONS
from ..config.request import FOLDER_PLUGIN
from ..inputs.batch import Batch, call, count_bytes
from ..inputs.own import MOST_BYTES, OwnBatches
from ..plugins import registry
from ..plugins.adapters import adapt, library_of
from ..plugins.contract import Context
from .events import Origin
from .logs import RecordedJob, read_bytes
from .replay import read_batch
from .snapshots import load_parts
from .tracing import Piece

IMPL = "recorded"
_BATCHES, _BYTES = 100, MOST_BYTES // 4

_PLUGIN = '''"""What `metricbench audit` recorded. Loading these metrics runs the code that they hold."""

from metricbench.reproduce import register_recorded

'''


@dataclass(frozen=True)
class SavedMetric:
    snapshots: dict[Origin, bytes]
    view: bytes | None
    """The expression that computes from the sources, if the metric is one."""
    import_path: list[str]

    @classmethod
    def of(cls, job: RecordedJob, origin: Origin) -> "SavedMetric":
        sources, logs = job.sources(origin), list(job.ranks.values())
        computes = [one for log in logs for one in log.computes.get(origin, []) if one.sources]
        snapshots = {source: read_bytes(job.built(source).snapshot) for source in sources}
        return cls(
            snapshots,
            None if sources == [origin] else read_bytes(computes[0].view),
            logs[0].opened.import_path,
        )

    def parts(self) -> list[Any]:
        sys.path[:0] = [entry for entry in self.import_path if entry not in sys.path]
        sources = {origin: load_parts(snapshot, {}) for origin, snapshot in self.snapshots.items()}
        return load_parts(self.view, sources) if self.view else next(iter(sources.values()))

    def build(self, ctx: Context) -> Any:
        metric = self.parts()[0]
        if ctx.device.type != "cpu" and hasattr(type(metric), "to"):
            metric.to(ctx.device)
        if not hasattr(metric, "reset"):
            return RebuiltOnReset(self)
        metric.reset()
        return metric


class RebuiltOnReset:
    """Gives a `reset()` to an object of `mb.audited` that has none."""

    def __init__(self, saved: SavedMetric) -> None:
        self._saved = saved
        self.reset()

    def reset(self) -> None:
        self._metric = self._saved.parts()[0]

    def update(self, *args: Any, **kwargs: Any) -> None:
        self._metric.update(*args, **kwargs)

    def compute(self) -> Any:
        return self._metric.compute()


def example_batches(saved: SavedMetric, pieces: Sequence[Piece]) -> list[Batch]:
    """Read the first batches in the form that `@mb.batches` returns."""
    batches: list[Batch] = []
    parts, size = saved.parts(), 0
    for piece in pieces[:_BATCHES]:
        batch, keywords = read_batch(piece), piece.update.keywords
        if (size := size + count_bytes(batch)) > _BYTES and batches:
            break
        if keywords:
            names = next(_positional_names(parts, len(batch) - len(keywords)), ())
            batches.append(dict(zip((*names, *keywords), batch, strict=True)))
        else:  # ignite's adapter makes one output of several arguments.
            unpack = library_of(parts[0]) == "ignite" and isinstance(batch[0], tuple) and len(batch[0]) > 1
            batches.append(batch[0] if unpack else batch)
    return batches


def save(saved: SavedMetric, batches: list[Batch], ctx: Context, stem: Path) -> None:
    """Save a metric, after a trial: one that `verify` refuses would stop it for all the others too."""
    metric = adapt(saved.build(ctx), ctx)
    for rows in OwnBatches.collect(batches, split=True).batches:
        call(metric.update, rows.dataset)
    metric.compute()
    # Plain fields, so that the file does not depend on where this class is.
    fields = (
        {tuple(origin): data for origin, data in saved.snapshots.items()},
        saved.view,
        saved.import_path,
    )
    stem.with_suffix(".metric").write_bytes(pickle.dumps(fields))
    stem.with_suffix(".batches").write_bytes(pickle.dumps(batches))


def write_plugin(folder: Path, kinds: dict[str, str]) -> None:
    """Write the file that registers the saved metrics. `kinds` has the class of each, by its files' stem."""
    names: list[str] = []
    for kind in kinds.values():
        base = re.sub(r"\W", "_", kind)
        free = (f"{base}-{copy}" if copy > 1 else base for copy in range(1, len(kinds) + 2))
        names.append(next(name for name in free if name not in (*names, *DEFINITIONS, "all")))
    lines = (
        f"register_recorded({name!r}, __file__, {stem!r})\n" for name, stem in zip(names, kinds, strict=True)
    )
    (folder / FOLDER_PLUGIN).write_text(_PLUGIN + "".join(lines), "utf-8")


def register(name: str, stem: Path) -> None:
    def build(ctx: Context) -> Any:
        return SavedMetric(*pickle.loads(stem.with_suffix(".metric").read_bytes())).build(ctx)

    def batches() -> Any:
        return pickle.loads(stem.with_suffix(".batches").read_bytes())

    registry.batches(name)(batches)
    registry.implementation(name, name=IMPL)(build)


def _positional_names(parts: list[Any], count: int) -> Iterator[list[str]]:
    """Name the first arguments of `update()`. A collection has no names of its own, but its parts have."""
    for part in parts:
        parameters = inspect.signature(part.update).parameters.values()
        if len(names := [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]) >= count:
            yield names[:count]
