"""Writes the code by which a reproducer builds the metric: from its library, its file or a pickled copy."""

import base64
import sys
import sysconfig
import textwrap
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...launch import JobFailed, Launcher, Rank
from ...launch.pickling import dumps
from ...plugins import adapters, building, registry
from ...store import Subject
from .inlining import Inliner

_LIBRARIES = f"{registry.SHIPPED}.libraries."


@dataclass
class Construction:
    expression: str
    """An expression of `ctx` that gives the metric."""
    imports: set[str] = field(default_factory=set)
    definitions: list[str] = field(default_factory=list)
    preparation: list[str] = field(default_factory=list)
    """Lines that each rank runs once it has joined the others."""
    sync: str | None = None


def find_construction(launcher: Launcher, subject: Subject, params: dict[str, object]) -> Construction:
    entry = registry.REGISTRY.implementations.get((subject.metric.name, subject.contender.impl))
    if entry is not None and not entry.shipped:
        return _of_this_process(entry, subject)
    try:
        return launcher.run(1, _of_a_rank, subject, params, True, distributed=False)[0]
    except JobFailed:
        return launcher.run(1, _of_a_rank, subject, params, False, distributed=False)[0]


def _of_a_rank(rank: Rank, subject: Subject, params: dict[str, object], may_build: bool) -> Construction:
    entry = registry.find_implementation(subject.metric.name, subject.contender.impl)
    if entry.copied:
        return _of_this_process(entry, subject)
    function, keywords = getattr(entry.factory, "func", entry.factory), getattr(entry.factory, "keywords", {})
    if entry.shipped and function.__module__.startswith(_LIBRARIES):
        call = f"{function.__name__}(ctx{''.join(f', {key}={value!r}' for key, value in keywords.items())})"
        made = entry.factory(building.context(rank.device, params)) if may_build else None
        expression = _adapted(call, made)
        inliner = Inliner()
        inliner.add_named_in(expression, [function.__module__, adapters.__name__])
        imports = {*inliner.imports, "from types import SimpleNamespace as Context"}
        uses_ignite = any("from ignite" in definition for definition in inliner.definitions)
        imports |= {"import ignite.distributed"} if uses_ignite else set()
        preparation = ["ignite.distributed.sync()"] * uses_ignite
        return Construction(expression, imports, inliner.definitions, preparation)

    plugin = f", plugin={str(entry.plugin)!r}" if entry.plugin else ""
    construction = _through_metricbench(f"{(entry.metric, entry.name)!r}{plugin}", entry, subject)
    if not entry.shipped:
        construction.preparation = [
            _search_path(entry.module),
            *[f"__import__({entry.module!r})"] * (not plugin),
        ]
    return construction


def _adapted(call: str, made: object) -> str:
    """Wrap `call` in the one adapter that its metric `made` needs, or in all of them if that is unknown."""
    adapted = {"ignite": f"IgniteAdapter({call})", "torcheval": f"TorchevalAdapter({call}, ctx)"}
    otherwise = call if hasattr(made, "compute") else f"adapt({call}, ctx)"
    return adapted.get(adapters.library_of(made) or "", otherwise)


def _of_this_process(entry: registry.Implementation, subject: Subject) -> Construction:
    """Embed a pickled copy of what a script, a test or a notebook has registered."""
    construction = _through_metricbench("load_factory()", entry, subject)
    packed = textwrap.wrap(base64.b64encode(zlib.compress(dumps(entry.factory))).decode(), 100)
    construction.imports |= {"import base64", "import pickle", "import zlib"}
    construction.definitions = [
        "def load_factory():\n"
        '    """Code from a notebook or script is a frozen copy. To try a fix, return that here."""\n'
        "    packed = (\n" + "".join(f'        "{line}"\n' for line in packed) + "    )\n"
        "    return pickle.loads(zlib.decompress(base64.b64decode(packed)))"
    ]
    construction.preparation = [_search_path(getattr(entry.factory, "__module__", entry.module))]
    return construction


def _through_metricbench(arguments: str, entry: registry.Implementation, subject: Subject) -> Construction:
    imports = {"import sys", "from metricbench import Context", "from metricbench.reproduce import build"}
    sync = building.choose_sync(entry, subject.contender.sync)
    return Construction(f"build(ctx, {arguments})", imports, sync=sync)


def _search_path(module: str) -> str:
    """Write a line that lets the script import what this process can, beyond what is installed."""
    folders = [Path(entry).resolve() for entry in sys.path]
    with suppress(KeyError, AttributeError, TypeError, IndexError):
        folders.append(Path(sys.modules[module].__file__ or "").resolve().parents[module.count(".")])
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib")]
    own = [one for one in folders if one.is_dir() and not any(map(one.is_relative_to, installed))]
    return f"sys.path[:0] = {list(dict.fromkeys(map(str, own)))!r}"
