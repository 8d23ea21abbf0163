"""Registers every public metric class of torchmetrics, ignite and torcheval, with batches that it takes.

Each class is a metric of its own, such as "ignite.Accuracy", whose one implementation has the library's name.
Every rank loads this file, so loading builds no metric and no batch.
"""

import inspect
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, TypeVar

import torch
import torch.distributed as dist

import metricbench as mb
from metricbench.configs import library_rules as rules
from metricbench.configs.library_inputs import BATCHES, BatchMaker
from metricbench.configs.library_search import find_classes

T = TypeVar("T")

ROOTS = {"torchmetrics": "torchmetrics", "ignite": "ignite.metrics", "torcheval": "torcheval.metrics"}


def first_match(table: Mapping[str, T], path: str) -> T | None:
    return next((value for pattern, value in table.items() if re.search(pattern, path)), None)


def takes_group(path: str) -> bool:
    """Tell whether the class can merge over a subgroup. A wrapper leaves merging to the metrics inside it."""
    return not re.search(r"^ignite|\.wrappers\.|CompositionalMetric|MetricCollection", path)


def build(path: str, address: str, ctx: mb.Context) -> Any:
    cls = resolve_name(address)
    parameters = inspect.signature(cls).parameters
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    arguments = {name: rules.REQUIRED[name] for name in required if name in rules.REQUIRED}
    if path.startswith("torchmetrics") and takes_group(path):
        arguments["process_group"] = ctx.group
    if "device" in parameters:
        arguments["device"] = ctx.device
    constructor = partial(cls, **arguments)
    builder = first_match(rules.BUILDERS, path)
    metric = builder(constructor) if builder else constructor()
    return metric.to(ctx.device) if isinstance(metric, torch.nn.Module) else metric


def load_batches(path: str, address: str) -> list[Any]:
    if re.search(rules.DOWNLOADS, path):
        raise mb.Unsupported("needs to download a pretrained model")
    if re.search(rules.MONITORS, path):
        raise mb.Unsupported("needs no batches, since it reports the state of the machine")
    for package in first_match(rules.PACKAGES, path) or ():
        if not find_spec(package):
            raise mb.Unsupported(f"needs the package {package}")
    draw = first_match(rules.INPUTS, path)
    if draw is None:
        raise mb.Unsupported("no rule in library_rules.py covers this class")
    batches = [draw(BatchMaker(index)) for index in range(BATCHES)]
    # With other ranks, building or updating a metric may wait for them.
    if not dist.is_initialized() or dist.get_world_size() == 1:
        check_rules(path, address, batches[0])
    return batches


def check_rules(path: str, address: str, batch: Any) -> None:
    """Try one update, since a rule for a whole subpackage may not suit a class that is added to it."""
    try:
        metric = build(path, address, mb.Context(device=torch.device("cpu")))
        metric.update(*batch if isinstance(batch, tuple) and not path.startswith("ignite") else [batch])
    except Exception as error:
        reason = f"no rule in library_rules.py covers this class: {type(error).__name__}: {error}"
        raise mb.Unsupported(reason) from error


def register(library: str) -> None:
    classes = find_classes(ROOTS[library])
    uses = Counter(path.rpartition(".")[2] for path in classes)
    whole_batches = re.compile("|".join(rules.WHOLE_BATCHES))
    for path, address in classes.items():
        class_name = path.rpartition(".")[2]
        name = f"{library}.{class_name}" if uses[class_name] == 1 else path
        mb.batches(name, split=not whole_batches.search(path))(partial(load_batches, path, address))
        mb.implementation(name, name=library, subgroups=takes_group(path))(partial(build, path, address))


for _library in filter(find_spec, ROOTS):
    register(_library)
