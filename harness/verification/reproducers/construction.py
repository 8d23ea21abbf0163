"""Writes the code by which a reproducer builds the metric: from its library, its file or a pickled copy."""

import base64
import sys
import sysconfig
import textwrap
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from ...launch import JobFailed, Launcher, Rank
from ...launch.pickling import dumps
from ...libraries import LIBRARIES, library_of
from ...module_paths import import_root
from ...plugins import building, registry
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
        library = next(one for one in LIBRARIES if function.__module__.startswith(f"{_LIBRARIES}{one.name}"))
        made = entry.factory(building.context(rank.device, params)) if may_build else None
        adapter = library.adapter if made is None else library_of(made).adapter
        expression = f"{adapter.__name__}({call}, ctx)" if adapter else call
        preparation = [f"{library.set_up.__name__}()"] if library.set_up else []
        inliner = Inliner()
        modules = [function.__module__, type(library).__module__]
        inliner.add_named_in("\n".join([expression, *preparation]), modules)
        imports = {*inliner.imports, "from types import SimpleNamespace as Context"}
        return Construction(expression, imports, inliner.definitions, preparation)

    plugin = f", plugin={str(entry.plugin)!r}" if entry.plugin else ""
    construction = _through_metricbench(f"{(entry.metric, entry.name)!r}{plugin}", entry, subject)
    if not entry.shipped:
        construction.preparation = [_search_path(entry.module)]
        if not plugin:
            construction.preparation.append(f"__import__({entry.module!r})")
    return construction


def _of_this_process(entry: registry.Implementation, subject: Subject) -> Construction:
    """Embed a pickled copy of what a script, a test or a notebook has registered."""
    construction = _through_metricbench("load_factory()", entry, subject)
    file, roots = entry.by_name or (None, ())
    pickled = file.read_bytes() if file else dumps(entry.factory)
    packed = textwrap.wrap(base64.b64encode(zlib.compress(pickled)).decode(), 100)
    construction.imports |= {"import base64", "import pickle", "import zlib"}
    construction.definitions = [
        "def load_factory():\n"
        '    """Return the function that builds the metric.\n\n'
        "    A class that can be imported is loaded from its file, so a fix to it takes effect. Code from a\n"
        "    notebook or a script is a copy as it was. To try a fix to that, return a function of ctx here.\n"
        '    """\n'
        "    packed = (\n" + "".join(f'        "{line}"\n' for line in packed) + "    )\n"
        "    return pickle.loads(zlib.decompress(base64.b64decode(packed)))"
    ]
    construction.preparation = [_search_path(getattr(entry.factory, "__module__", entry.module), *roots)]
    return construction


def _through_metricbench(arguments: str, entry: registry.Implementation, subject: Subject) -> Construction:
    imports = {"import sys", "from metricbench import Context", "from metricbench.reproduce import build"}
    sync = building.choose_sync(entry, subject.contender.sync)
    return Construction(f"build(ctx, {arguments})", imports, sync=sync)


def _search_path(module: str, *roots: Path) -> str:
    """Write a line that lets the script import what this process can, beyond what is installed."""
    folders = [*(Path(entry).resolve() for entry in sys.path), *filter(None, [import_root(module)]), *roots]
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib")]
    added = [one for one in folders if one.is_dir() and not any(map(one.is_relative_to, installed))]
    return f"sys.path[:0] = {list(dict.fromkeys(map(str, added)))!r}"
