"""Finds what an instance noted about the process group when it was built, at a time when there was none.

A *note* is an attribute, of the instance or of an object in it, that holds an answer such as "one rank".
Notes are found by reading the constructor's bytecode, since its source is not always there. A note alone
proves nothing, so `mb.verify_metric` tries whether the metric is right once it is brought up to date.
"""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, is_dataclass
from functools import lru_cache
from itertools import islice, repeat
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, cast

from ..backends import backend_of_job

_QUESTIONS = {"is_initialized", "get_world_size", "get_rank", "get_backend", "WORLD", "WORLD_SIZE", "RANK"}
"""The functions, attributes and environment variables by which code asks about its job."""
_ANSWERS = {"distributed", "is_distributed", "world_size", "num_replicas", "rank", "group", "process_group"}
"""The parameters by which a constructor is told the answer, where its caller has asked."""
_MOST_DEPTH, _MOST_ITEMS = 8, 100
_MOST_CALLS_DEEP = 3


@dataclass(frozen=True)
class Note:
    path: str
    """As in `metric.comm.world_size`."""
    holder: Any
    attribute: str

    @property
    def value(self) -> Any:
        return getattr(self.holder, self.attribute)


def find_notes(metric: Any) -> list[Note]:
    return [
        Note(f"{path}.{name}", holder, name)
        for path, holder in _objects_in(metric, "metric", set(), _MOST_DEPTH)
        for name in sorted(_noted_by(cast(type, type(holder))))
        # A function that asks whenever it is called, as torchmetrics keeps one, has noted nothing.
        if hasattr(holder, name) and not _asks(getattr(holder, name), type(holder), _MOST_CALLS_DEEP)
    ]


def bring_up_to_date(metric: Any) -> None:
    """Give each note the value that it would have had if the metric had been built in this rank."""
    import torch

    if (place := backend_of_job(torch.device("cpu")).place()) is None:
        return
    for note in find_notes(metric):
        # No constructor is run with arguments that are guessed, since it might write to the wrong file.
        if _parameters(type(note.holder)):
            value = _in_this_rank(note.attribute, note.value, place)
        else:
            value = getattr(type(note.holder)(), note.attribute, note.value)
        object.__setattr__(note.holder, note.attribute, value)


def _in_this_rank(name: str, value: Any, place: tuple[int, int]) -> Any:
    """Translate an answer that was given without a process group."""
    import torch.distributed as dist

    rank, world_size = place
    if isinstance(value, bool):
        leads = any(word in name for word in ("main", "master", "rank", "zero", "chief", "primary", "lead"))
        return (rank == 0) == value if leads else not value
    if value is None or isinstance(value, int):
        if "rank" in name and value in (None, -1):
            return rank
        return {None: dist.group.WORLD, 0: rank, 1: world_size}.get(value, value)
    if isinstance(value, dict):
        return {key: _in_this_rank(str(key), part, place) for key, part in value.items()}
    if isinstance(value, tuple):
        parts = map(_in_this_rank, getattr(value, "_fields", [""] * len(value)), value, repeat(place))
        return getattr(value, "_make", tuple)(parts)
    if (isinstance(value, SimpleNamespace) or is_dataclass(value)) and hasattr(value, "__dict__"):
        twin = copy(value)
        vars(twin).update(_in_this_rank(name, vars(value), place))
        return twin
    return value


def _objects_in(value: Any, path: str, seen: set[int], depth: int) -> Iterator[tuple[str, Any]]:
    if not depth or id(value) in seen or isinstance(value, type | ModuleType | FunctionType):
        return
    seen.add(id(value))
    parts: dict[str, Any] = {}
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        parts = {f"{path}[{key!r}]": part for key, part in islice(items, _MOST_ITEMS)}
    if hasattr(value, "__dict__") or hasattr(value, "__slots__"):
        yield path, value
        parts |= {f"{path}.{name}": part for name, part in getattr(value, "__dict__", {}).items()}
    for inner, part in parts.items():
        yield from _objects_in(part, inner, seen, depth - 1)


def _parameters(kind: type) -> set[str]:
    try:
        return set(inspect.signature(kind.__init__).parameters) - {"self"}  # type: ignore[misc]
    except (TypeError, ValueError):
        return set()


@lru_cache(maxsize=256)
def _noted_by(kind: type) -> frozenset[str]:
    """Name the attributes that a constructor, or a method that it calls, sets according to an answer."""
    pending, building = {"__init__", "__post_init__"}, set[FunctionType]()
    while called := {one for name in pending for one in _methods(kind, name)} - building:
        building |= called
        pending = {name for one in called for name in one.__code__.co_names}
    told = _ANSWERS & _parameters(kind)
    if not (told or any(_asks(one, kind, _MOST_CALLS_DEEP + 1) for one in building)):
        return frozenset()
    return frozenset(name for one in building for name in _stored_answers(one, kind, told)) | told


def _methods(kind: type, name: str) -> Iterator[FunctionType]:
    """Yield the class's method of this name, and those of its bases that it calls."""
    for base in kind.__mro__:
        if isinstance(method := vars(base).get(name), FunctionType) and not _is_of_torch_nn(method):
            yield (method := inspect.unwrap(method))
            if name not in method.__code__.co_names:
                return


def _stored_answers(function: FunctionType, kind: type, told: set[str]) -> Iterator[str]:
    """Follow the answers through a function's instructions, and yield the attributes that they end up in."""
    holding, asked, stored, until = set(told), False, False, -1
    for one in dis.get_instructions(function):
        names = [
            name for name in (one.argval if type(one.argval) is tuple else [one.argval]) if type(name) is str
        ]
        if stored and one.starts_line:  # A new statement begins.
            asked = stored = False
        if one.opname.startswith("STORE") or one.opname == "POP_TOP":
            stored = True
            if asked or one.offset < until:
                holding.update(names[:1])
                if one.opname == "STORE_ATTR":
                    yield one.argval
        elif one.opcode in dis.hasjrel:
            if asked or one.offset < until:  # What a branch on an answer stores depends on that answer.
                until, stored = max(until, one.argval), True
        elif one.opname.startswith("LOAD"):
            asked |= any(
                name in holding or _is_question(name, function, kind, _MOST_CALLS_DEEP) for name in names
            )


def _is_question(name: str, function: FunctionType, kind: type, depth: int) -> bool:
    """Tell whether a name in a function is a question, or stands for a function that asks one."""
    meant = function.__globals__.get(name, _members(kind).get(name))
    if name in (free := function.__code__.co_freevars):
        with suppress(ValueError):  # A cell may be empty.
            meant = (function.__closure__ or ())[free.index(name)].cell_contents
    return name in _QUESTIONS or _asks(meant, kind, depth)


def _asks(function: Any, kind: type, depth: int) -> bool:
    function = function.__func__ if isinstance(function, staticmethod | classmethod) else function
    if not isinstance(function, FunctionType) or not depth or _is_of_torch_nn(function):
        return False
    code = function.__code__
    texts = (one for one in code.co_consts if type(one) is str)
    names = {code.co_name, *code.co_names, *code.co_freevars, *texts}
    return any(_is_question(name, function, kind, depth - 1) for name in names)


@lru_cache(maxsize=256)
def _members(kind: type) -> dict[str, Any]:
    return {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}


def _is_of_torch_nn(function: FunctionType) -> bool:
    """Layers know nothing of ranks, and a metric that holds a network has hundreds of them."""
    return str(function.__module__).startswith("torch.nn.modules.")
