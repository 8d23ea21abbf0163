"""Group the implementations of a case by the values that they gave, from their verdicts alone.

Agreement within a tolerance is not transitive: a may agree with b, and b with c, while a and c differ. So a
group is either those that agree with the reference, or some of which every two agree with each other.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..judge.expectation import RELATIVE
from ..store import Verdict
from ..store.verdict import THE_BASE, element_name, is_abridged

_NOT_FINITE = ("nan", "inf", "-inf")


@dataclass(frozen=True)
class Group:
    members: list[Verdict]
    reference: Verdict | None = None
    """If the members agree with the reference: a verdict whose `expected` is the reference's value."""


def groups(verdicts: Sequence[Verdict]) -> list[Group]:
    """Group those verdicts of one case that have a value. The largest group comes first, or the reference's.

    The reference has several groups if the verdicts are on different batches or by different definitions.
    """
    valued = [one for one in verdicts if one.rank_values and (one.random or one.expected is not None)]
    found = _mutual([one for one in valued if one.oracle != "reference"])
    left = sorted((one for one in valued if one.oracle == "reference"), key=is_right)
    while left:
        alike = [one for one in left if one.expected == left[0].expected]
        left = [one for one in left if one not in alike]
        wrong = [one for one in alike if not is_right(one)]
        elements = {name: element for one in wrong for name, element in one.expected_elements.items()}
        definition = next((one.definition for one in alike if one.definition), None)
        reference = alike[0].model_copy(update={"expected_elements": elements, "definition": definition})
        found += [Group(list(filter(is_right, alike)), reference), *_mutual(wrong)]
    return found


def differ(verdicts: Sequence[Verdict]) -> bool:
    """Tell whether a value in one case is not the reference's or, without one, not another contender's."""
    if len({one.definition for one in verdicts if one.definition}) > 1:
        return True
    return any(
        _opponents(one) or (one.oracle == "reference" and one.expected is not None and not is_right(one))
        for one in verdicts
        if one.rank_values
    )


def is_right(verdict: Verdict) -> bool:
    """Tell whether every rank had the expected value, as one that fails by changing its input may."""
    if verdict.status == "pass" or verdict.error == 0:
        return True
    return all(same(value, verdict.expected) for value in verdict.rank_values)


def agree(first: Verdict, second: Verdict) -> bool:
    """Tell whether two contenders are known to have one value. That none was marked does not show it.

    They may have had different batches, and then were not compared.
    """
    if first.random or second.random or second.contender in first.disagrees_with:
        return False
    if first.oracle != "reference" and not (is_right(first) and is_right(second)):
        return False
    one, other = set(first.left_out), set(second.left_out)
    # Both were compared with a third, so they had the same batches, and were compared with each other too.
    if _opponents(first) & _opponents(second) and (one <= other or other <= one):
        return True
    return same(first.rank_values, second.rank_values)


def same(first: Any, second: Any) -> bool:
    """Compare stored values at least as strictly as the judge does. An abridged one equals nothing."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(part, second[key]) for key, part in first.items())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, float) and isinstance(second, float) and math.isfinite(first - second):
        return abs(first - second) <= RELATIVE * min(abs(first), abs(second))
    return bool(first == second) and not is_abridged(first)


def shown_value(verdict: Verdict) -> Any:
    """Return the value of the first rank that was at fault, or else that of rank 0."""
    return verdict.rank_values[verdict.first_rank or 0]


def parts(value: Any) -> dict[str, Any]:
    """Take a stored value apart into its numbers and texts, each under its `element_name`."""
    return dict(_parts(value, (), ()))


def as_number(part: Any) -> float | None:
    """Return a part as a number, or None if it is not one. NaN and the infinities are stored as text."""
    return float(part) if isinstance(part, int | float) or part in _NOT_FINITE else None


def _parts(value: Any, path: tuple[str, ...], index: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, part in value.items():
            yield from _parts(part, (*path, key), index)
    elif isinstance(value, list) and value:
        for at, part in enumerate(value):
            yield from _parts(part, path, (*index, at))
    else:
        yield element_name(path, index), value


def _opponents(verdict: Verdict) -> set[str]:
    return set(verdict.disagrees_with) - {THE_BASE}


def _mutual(verdicts: Sequence[Verdict]) -> list[Group]:
    """Put each verdict into the first group with all of whose members it agrees."""
    found: list[list[Verdict]] = []
    for verdict in verdicts:
        joined = next((group for group in found if all(agree(verdict, one) for one in group)), None)
        if joined is None:
            found.append(joined := [])
        joined.append(verdict)
    return [Group(members) for members in sorted(found, key=len, reverse=True)]
