"""How a reproducer gets hold of the implementation: from its library, its file, or a pickled copy."""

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
from ...plugins.sources import PLUGIN_OF
from ...store import Subject
from .inlining import Inliner

_LIBRARIES = f"{registry.SHIPPED}.libraries."


@dataclass
class Construction:
    making: str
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
    if entry.module.startswith(_LIBRARIES):
        making = f"adapt({entry.factory.__name__}(ctx), ctx)"
        if may_build:
            making = _shortest_making(entry, entry.factory(building.context(rank.device, params))) or making
        inliner = Inliner()
        inliner.add_named_in(making, [entry.module, adapters.__name__])
        imports = {*inliner.imports, "from types import SimpleNamespace as Context"}
        uses_ignite = any("from ignite" in definition for definition in inliner.definitions)
        imports |= {"import ignite.distributed"} if uses_ignite else set()
        return Construction(making, imports, inliner.definitions, ["ignite.distributed.sync()"] * uses_ignite)

    found = f"find_implementation({entry.metric!r}, {entry.name!r}).factory"
    construction = _with_this_package(found, entry, subject)
    construction.imports.add("from metricbench.plugins.registry import find_implementation")
    if not entry.shipped:
        construction.preparation = [_search_path(entry.module)]
        if plugin := PLUGIN_OF.get((entry.metric, entry.name)):
            construction.imports |= {
                "from pathlib import Path",
                "from metricbench.plugins.sources import load_plugin",
            }
            construction.preparation.append(f"load_plugin(Path({str(plugin)!r}))")
        else:
            construction.preparation.append(f"__import__({entry.module!r})")
    return construction


def _shortest_making(entry: registry.Implementation, made: object) -> str | None:
    """With the one adapter that this metric needs, rather than all of them."""
    call = f"{entry.factory.__name__}(ctx)"
    adapted = {"ignite": f"IgniteAdapter({call})", "torcheval": f"TorchevalAdapter({call}, ctx)"}
    return adapted.get(adapters.library_of(made) or "", call if hasattr(made, "compute") else None)


def _of_this_process(entry: registry.Implementation, subject: Subject) -> Construction:
    """Registered by a script, a test or a notebook. What can be imported is pickled as its name alone."""
    construction = _with_this_package("load_factory()", entry, subject)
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


def _with_this_package(factory: str, entry: registry.Implementation, subject: Subject) -> Construction:
    imports = {
        "import sys",
        "from metricbench import Context",
        "from metricbench.plugins.adapters import adapt",
    }
    sync = building.choose_sync(entry, subject.contender.sync)
    return Construction(f"adapt({factory}(ctx), ctx)", imports, sync=sync)


def _search_path(module: str) -> str:
    """A line that lets the script import what this process can, beyond what is installed."""
    folders = [Path(entry).resolve() for entry in sys.path]
    with suppress(KeyError, AttributeError, TypeError, IndexError):
        folders.append(Path(sys.modules[module].__file__ or "").resolve().parents[module.count(".")])
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib")]
    own = [one for one in folders if one.is_dir() and not any(map(one.is_relative_to, installed))]
    return f"sys.path[:0] = {list(dict.fromkeys(map(str, own)))!r}"
