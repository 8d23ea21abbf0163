"""Saves a script's metrics and some of their batches as a plug-in, and registers them when it loads.

A recording is `recorded_metrics.py`, and for each metric a file `STEM.metric` with the fields of its
`SavedMetric` and a file `STEM.batches`. Both are pickles of plain data; the code is in the snapshots.
"""

import ast
import inspect
import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..backends import CPU
from ..catalog import DEFINITIONS
from ..errors import Unsupported
from ..inputs.batch import Batch, call, count_bytes
from ..inputs.own import MOST_BYTES, OwnBatches
from ..launch.confinement import Blocked, Confinement, attributed, seal
from ..launch.linux import die_with_parent
from ..libraries import library_of
from ..module_paths import file_of
from ..plugins import building, registry
from ..plugins.adapters import adapt
from ..plugins.contract import Context
from ..plugins.sources import is_recording
from ..store.manifest import FOLDER_PLUGIN
from .events import Origin
from .logs import RecordedJob, read_bytes
from .replay import read_batch
from .snapshots import enter_folder, load_parts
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
    folder: str = ""
    """The script's working folder."""

    @classmethod
    def of(cls, job: RecordedJob, origin: Origin) -> "SavedMetric":
        sources, logs = job.sources(origin), list(job.ranks.values())
        computes = [one for log in logs for one in log.computes.get(origin, []) if one.sources]
        snapshots = {source: read_bytes(job.built(source).snapshot) for source in sources}
        return cls(
            snapshots,
            None if sources == [origin] else read_bytes(computes[0].view),
            logs[0].opened.import_path,
            job.built(sources[0]).folder,
        )

    def parts(self) -> list[Any]:
        sys.path[:0] = [entry for entry in self.import_path if entry not in sys.path]
        enter_folder(self.folder)
        sources = {origin: load_parts(snapshot, {}) for origin, snapshot in self.snapshots.items()}
        return load_parts(self.view, sources) if self.view else next(iter(sources.values()))

    def build(self, ctx: Context) -> Any:
        metric = self.parts()[0]
        if ctx.device.type != CPU.device and hasattr(type(metric), "to"):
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
        if not keywords:
            batches.append(library_of(parts[0]).batch_for_adapter(batch))
        elif next(_positional_names(parts, len(batch)), [])[-len(keywords) :] == list(keywords):
            batches.append(batch)
        else:
            names = next(_positional_names(parts, len(batch) - len(keywords)), ())
            batches.append(dict(zip((*names, *keywords), batch, strict=True)))
    return batches


def pack(saved: SavedMetric, batches: list[Batch], ctx: Context) -> dict[str, bytes]:
    """Return a metric's files by suffix, after a trial: if `verify` refused it, the others would stop too."""
    _try(saved, batches, ctx)
    # Plain fields, so that the file does not depend on where this class is.
    snapshots = {tuple(origin): data for origin, data in saved.snapshots.items()}
    fields = snapshots, saved.view, saved.import_path, saved.folder
    return {".metric": pickle.dumps(fields), ".batches": pickle.dumps(batches)}


def write_metric(stem: Path, files: dict[str, bytes]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for suffix, content in files.items():
        stem.with_suffix(suffix).write_bytes(content)


def free_name(kind: str, taken: Collection[str]) -> str:
    """Name a saved metric after its class."""
    base = re.sub(r"\W", "_", kind)
    names = (f"{base}-{copy}" if copy > 1 else base for copy in range(1, len(taken) + 3))
    return next(name for name in names if name not in (*taken, *DEFINITIONS, "all"))


def write_plugin(folder: Path, stems: dict[str, str]) -> None:
    """Write the file that registers the saved metrics. `stems` maps each name to the stem of its files."""
    lines = (f"register_recorded({name!r}, __file__, {stem!r})\n" for name, stem in stems.items())
    (folder / FOLDER_PLUGIN).write_text(_PLUGIN + "".join(lines), "utf-8")


def load(stem: Path) -> SavedMetric:
    return SavedMetric(*pickle.loads(stem.with_suffix(".metric").read_bytes()))


def register(name: str, stem: Path) -> None:
    saved = partial(load, stem)

    def build(ctx: Context) -> Any:
        return saved().build(ctx)

    def batches() -> Any:
        """Load the batches, unless the metric cannot run here through no fault of its own."""
        loaded = pickle.loads(stem.with_suffix(".batches").read_bytes())
        try:
            if not dist.is_initialized():
                _try(saved(), loaded[:1], building.context(torch.device(CPU.device), {}))
        except Exception as error:  # Any other error comes again in the run, which reports it.
            if isinstance(cause := attributed(error), Blocked | Unsupported):
                raise Unsupported(str(cause)) from None
        return loaded

    registry.batches(name)(batches)
    registry.implementation(name, name=IMPL)(build)


def confine_reproducer() -> None:
    """If this program is the reproducer of a recorded metric, go on in a child process that is confined.

    It must happen before the reproducer starts its ranks. All that one calls by then is an import, so its
    text tells what it will load. The child is needed because numerical libraries have started threads.
    """
    text = ""
    with suppress(OSError):
        text = (file_of("__main__") or Path()).read_text("utf-8", "replace")
    plugin = re.search(r"^    return build\(ctx, .*, plugin=(.+)\)$", text, re.MULTILINE)
    device = re.search(r"^    run\(play, \d+, '(\w+)'", text, re.MULTILINE)
    if not (plugin and device and is_recording(Path(ast.literal_eval(plugin[1])))):
        return
    scratch = tempfile.mkdtemp(prefix="metricbench-")
    if child := os.fork():
        try:
            status = os.waitpid(child, 0)[1]
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(abs(os.waitstatus_to_exitcode(status)))
    die_with_parent()
    confinement = Confinement((Path(scratch),))
    confinement.enter_namespaces()
    if not seal():
        print(
            "This script runs recorded code, which is not allowed to write files or use the network here. "
            "If the metric fails for that reason, it is not at fault.",
            file=sys.stderr,
        )
    tempfile.tempdir = scratch
    os.register_at_fork(after_in_child=partial(confinement.restrict, scratch, on_cpu=device[1] == CPU.device))


def _try(saved: SavedMetric, batches: list[Batch], ctx: Context) -> None:
    metric = adapt(saved.build(ctx), ctx)
    for rows in OwnBatches.collect(batches, split=True).batches:
        call(metric.update, rows.dataset)
    metric.compute()


def _positional_names(parts: list[Any], count: int) -> Iterator[list[str]]:
    """Name the first arguments of `update()`. A collection has no names of its own, but its parts have."""
    for part in parts:
        parameters = inspect.signature(part.update).parameters.values()
        if len(names := [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]) >= count:
            yield names[:count]
