"""Finds a library's metric classes by reading its source.

A library exports only the classes whose optional packages are installed, and importing all of its modules
would slow the start of every rank.
"""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

CLASS_HEADER = re.compile(rb"\nclass (\w+)\(([^)]*)\)")
METRIC_BASES = {"Metric", "MetricCollection", "MetricTracker"}
# A class with one of these among its own bases is abstract, or only chooses another class by its task.
NOT_BUILT = {"ABC", "ABCMeta", "_ClassificationTaskWrapper"}


def find_classes(package: str) -> dict[str, str]:
    """Map each public class's path, such as "ignite.nlp.Bleu", to its address, "module:Class"."""
    folder = Path(import_module(package).__path__[0])
    headers = list(_class_headers(folder, ()))
    metrics = set(METRIC_BASES)
    while more := {name for _, name, bases in headers if bases & metrics} - metrics:
        metrics |= more
    library = package.partition(".")[0]
    return {
        ".".join((library, *module[:-1], name)): f"{'.'.join((package, *module))}:{name}"
        for module, name, bases in headers
        if name in metrics and not bases & NOT_BUILT
        if not module[-1].startswith("_") and not re.match("_|Base|(Wrapper)?Metric$", name)
    }


def _class_headers(folder: Path, parents: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str, set[str]]]:
    """Yield the module, the name and the names of the bases of each class below `folder`."""
    for name in sorted(entry.name for entry in folder.iterdir()):
        if name.endswith(".py"):
            for cls, bases in CLASS_HEADER.findall((folder / name).read_bytes()):
                yield (*parents, name[:-3]), cls.decode(), set(re.findall(r"\w+", bases.decode()))
        elif name != "functional" and (folder / name / "__init__.py").exists():
            yield from _class_headers(folder / name, (*parents, name))
