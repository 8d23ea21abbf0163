"""Match `allow_failures` entries, `impl/metric/scenario`. A `*` or a part left off matches any text."""

import re
from collections.abc import Iterable, Sequence

from ..errors import UsageError
from ..store import Verdict


def check(patterns: Iterable[str]) -> None:
    """Raise UsageError for an entry that is malformed."""
    for index, pattern in enumerate(patterns):
        parts = _parts(pattern)
        if len(parts) > 3 or not all(parts):
            raise UsageError(
                f'allow_failures[{index}]: "{pattern}" is not impl/metric/scenario. '
                'Write it like "ignite/roc_auc/uneven-rows" or "torchmetrics/*".'
            )


def is_allowed(patterns: Iterable[str], verdict: Verdict) -> bool:
    """Return whether `verdict` is a failure that one of the entries lists."""
    return verdict.failed and any(_matches(pattern, verdict) for pattern in patterns)


def stale(patterns: Iterable[str], verdicts: Sequence[Verdict]) -> list[str]:
    """Return a warning for each entry without wildcards whose checks ran and did not fail."""
    sentences = []
    for pattern in dict.fromkeys(patterns):
        if "*" in pattern or len(_parts(pattern)) < 3:
            continue
        tried = [one for one in verdicts if one.status != "skipped" and _matches(pattern, one)]
        if tried and not any(verdict.failed for verdict in tried):
            sizes = ", ".join(map(str, sorted({verdict.world_size for verdict in tried})))
            sentences.append(
                f'allow_failures: "{pattern}" no longer fails at world size {sizes}. '
                "Remove the entry, unless it is there for another world size or device."
            )
    return sentences


def _parts(pattern: str) -> list[str]:
    return [part.strip() for part in pattern.split("/")]


def _matches(pattern: str, verdict: Verdict) -> bool:
    """Match an entry, whose first part may be the implementation's name or the contender's label."""
    names = ({verdict.impl, verdict.contender}, {verdict.metric}, {verdict.scenario})
    return all(
        any(re.fullmatch(".*".join(map(re.escape, part.split("*"))), name, re.DOTALL) for name in choices)
        for part, choices in zip(_parts(pattern), names, strict=False)
    )
