"""Validates a config, and rewords pydantic's errors for the person who wrote it."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError

from ..errors import UsageError, suggest
from .schema import Config, Study, Table

_TABLES: dict[str, type[Table]] = {name: type(value) for name, value in Config() if isinstance(value, Table)}
_TABLES["study"] = Study
_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "path_type": "a path in quotes",
    "model_type": "a table",
    "greater_than_equal": "at least {ge:g}",
    "greater_than": "more than {gt:g}",
    "less_than_equal": "at most {le:g}",
    "less_than": "less than {lt:g}",
    "literal_error": "{expected}",
}


def validate(content: dict[str, Any], place: Callable[[Sequence[str | int]], str]) -> Config:
    """Build a `Config`, or raise `UsageError` for the first problem. `place` names its key or flag."""
    try:
        return Config.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
    kind, location, given = problem["type"], problem["loc"], problem["input"]
    if kind == "extra_forbidden":
        cause = _unknown_key(location)
    elif kind == "too_short":
        cause = "is empty. List at least one value, or leave the key out."
    elif kind == "model_type" and "metrics" in location:
        cause = f"must be a metric's name or a table, not {given!r}."
    elif kind in _EXPECTED:
        cause = f"must be {_EXPECTED[kind].format(**problem.get('ctx', {}))}, not {repr(given)[:80]}."
    else:
        cause = f"{problem['msg'].removeprefix('Value error, ')}."
    raise UsageError(f"{place(location)}: {cause}")


def key_path(location: Sequence[str | int]) -> str:
    """Write pydantic's location of a value as a key, such as `study[0].timing.rounds`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def _unknown_key(location: Sequence[str | int]) -> str:
    *tables, key = (part for part in location if isinstance(part, str))
    here = _TABLES[tables[-1]] if tables else Config
    if key in Config.model_fields:
        return "no such key here. It belongs at the top of the file, above the first [table]."
    for name, table in _TABLES.items():
        if key in table.model_fields:
            return f"no such key here. It belongs under {'[[study]]' if table is Study else f'[{name}]'}."
    return f"no such key. {suggest(key, here.model_fields)}"
