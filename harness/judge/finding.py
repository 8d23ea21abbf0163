"""The judge's one kind of result, and how the ranks' values and their expectation lead to it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import numpy as np

from ..store.verdict import FAILURES, Status, plain
from .expectation import Expectation
from .values import LeftOut, entries, form_mismatch, without

RANDOM = (
    "no value was compared, because the result changes from run to run or is neither numbers nor text. "
    "The metric did not hang, crash or raise an error"
)
_MOST_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """Whether the values of one `compute()` are right. It holds values as a verdict stores them."""

    status: Status
    _: KW_ONLY
    reason: str = ""
    kind: str = ""
    """For a wrong value: "form" if it has other keys or shapes, and otherwise a `Mismatch`.
    For a skipped one: "undecided" if it was compared, and could be shown neither right nor wrong."""
    error: float | None = None
    first_rank: int | None = None
    """The first rank that was at fault."""
    rank_values: list[Any] = field(default_factory=list)
    expected: Any = None
    elements: dict[str, Any] = field(default_factory=dict)
    expected_elements: dict[str, Any] = field(default_factory=dict)
    other_definition: str | None = None
    definition: str | None = None
    left_out: list[str] = field(default_factory=list)
    """The names of the entries that were not compared."""
    random: bool = False
    """Whether all entries were left out. A "pass" then says only that the ranks returned."""
    unpadded: Any = None
    """The value without the rows that a sampler's padding repeats, if there was padding."""
    padding_error: float | None = None
    repeated_rows: int | None = None
    cause: str | None = None
    other_causes: list[str] = field(default_factory=list)
    merge_checked: bool = False
    """In an audit: whether a value that is not judged agrees with one process on the rows that it got."""

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    def verdict_fields(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(Finding) if one.name != "kind"}


def judge_value(value: Any, expectation: Expectation, unpadded: Expectation | None = None) -> Finding:
    """Judge one rank's value. That of the rows without padding passes too, since a metric may remove it."""
    if not expectation.defined:
        return Finding("skipped", reason=expectation.undefined, rank_values=[plain(value)])
    met = expectation.deciding(value)
    comparison = met.compare(value)
    if unpadded and unpadded.defined and not comparison.passed:
        other = unpadded.compare(value)
        met, comparison = (unpadded, other) if other.passed or other.undecided else (met, comparison)
    if comparison.undecided:
        return Finding("skipped", reason=comparison.reason, kind="undecided", rank_values=[plain(value)])
    random = not entries(met.value)
    finding = Finding(
        "pass",
        reason=RANDOM if random else "",
        error=None if random else comparison.error,
        rank_values=[plain(value)],
        expected=None if random else plain(met.value),
        left_out=names_of(met.left_out),
        random=random,
    )
    if unpadded and not random:
        distance = unpadded.compare(met.value).error
        finding = replace(finding, unpadded=plain(unpadded.value), padding_error=distance)
    if comparison.passed:
        return finding
    misshapen = met.mismatch == "value" and form_mismatch(without(value, met.left_out), met.value)
    return replace(
        finding, status="wrong", reason=comparison.reason, kind="form" if misshapen else met.mismatch
    )


def of_all_ranks(findings: Sequence[Finding | None]) -> Finding:
    """Join the ranks' findings into that of the first rank at fault. A rank with None is not judged."""
    judged = {rank: one for rank, one in enumerate(findings) if one}
    if not judged:
        return Finding("pass", error=0.0)
    rank = max(judged, key=lambda rank: (judged[rank].failed, judged[rank].status != "pass"))
    errors = [one.error for one in judged.values()]
    return replace(
        judged[rank],
        error=None if None in errors else max(filter(None, errors), default=0.0),
        first_rank=rank if judged[rank].failed else None,
        rank_values=[one.rank_values[0] if one and one.rank_values else None for one in findings],
    )


def names_of(left_out: LeftOut) -> list[str]:
    """Name entries as a user would index the result, such as "spread" or "scores[1]"."""
    names = []
    for path, mask in left_out.items():
        name = "/".join(map(str, path)) or "the value"
        if mask is None:
            names.append(name)
        elif mask.sum() > _MOST_NAMED:
            names.append(f"{mask.sum()} elements of {name}")
        else:
            names += [f"{name}{place}" for place in np.argwhere(mask).tolist()]
    return names
