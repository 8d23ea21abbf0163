"""Keeps an implementation that only the base has in the check, although the request no longer names it."""

from contextlib import suppress

from ..config import Request
from ..errors import UsageError
from ..store import MetricSpec
from ..study.inventory import Inventory
from ..study.selection import Selected, select


def with_removed(
    request: Request, former: Request | None, base: Inventory, new: Inventory, both: Inventory
) -> Request:
    """Add each removed implementation that the base's config selects, or that a new one may have replaced."""
    before, now = ({(one.metric, one.name) for one in side.implementations} for side in (base, new))
    if not before - now or not (selected := select(request, both, only_plugins=False)):
        return request
    formerly: list[Selected] = []
    with suppress(UsageError):  # It names something that the base does not have.
        formerly = select(former, base, only_plugins=False) if former else []
    studies = list(request.config.study)
    for metric, name in sorted(before - now):
        if any((metric, name) in _pairs(one) for one in selected):
            continue
        listed = [one for one in formerly if (metric, name) in _pairs(one)]
        successors = [
            one for one in selected if any(m == metric or n == name for m, n in _pairs(one) - before)
        ]
        if not listed and not successors:
            continue
        alike = [one for one in selected if one.metric.name == metric]
        host = next(iter(successors + alike + selected))
        index, study = host.study_index, studies[host.study_index]
        metrics = study.metrics
        if host.metric.name != metric and metrics is not None:
            metrics = [
                *metrics,
                next((one.metric for one in alike + listed), MetricSpec(name=metric, label=metric)),
            ]
        impls = study.impls and [*study.impls, name]
        studies[index] = study.model_copy(update={"metrics": metrics, "impls": impls})
    return request.with_config(study=studies)


def _pairs(selected: Selected) -> set[tuple[str, str]]:
    return {(selected.metric.name, contender.impl) for contender in selected.contenders}
