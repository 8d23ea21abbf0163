"""Fuses a `MetricCollection`, whose own `update()` takes longer than those of its fused members."""

from typing import Any

import torch
from torch.compiler import is_compiling
from torchmetrics import MetricCollection
from torchmetrics.classification import BinaryAccuracy, BinaryRecall

import metricbench as mb

from .hooks import Hooks, refuse_overrides
from .metric import FusedMetric

_PARTS_OF_UPDATE = ("update", "keys", "_compute_groups_create_state_ref", "__getstate__", "__setstate__")
_AGREES: dict[tuple[object, ...], bool] = {}
"""The probe's answer for each version of the collection's methods."""


class FusedCollection(Hooks):
    """Making one changes nothing, and raises `Unsupported` if the collection must keep its `update()`."""

    subject: MetricCollection

    def __init__(self, collection: MetricCollection) -> None:
        super().__init__(collection)
        refuse_overrides(collection, MetricCollection, _PARTS_OF_UPDATE)
        if hasattr(MetricCollection.update, "__wrapped__"):
            raise mb.Unsupported(
                "another tool, such as metricbench audit, has wrapped MetricCollection.update()"
            )
        methods = MetricCollection.update, MetricCollection._compute_groups_create_state_ref
        if methods not in _AGREES:
            _AGREES[methods] = False  # The probe's own collections stay plain, even where all are fused.
            _AGREES[methods] = _agrees()
        if not _AGREES[methods]:
            raise mb.Unsupported(
                "the installed torchmetrics shares a collection's states in a way that mb.fuse does not know"
            )

    def attach(self) -> None:
        self.install(update=self.update)

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        if is_compiling() or not self.subject._groups_checked:
            type(self.subject).update(self.subject, *args, **kwargs)
        else:
            _update_groups(self.subject, args, kwargs)


def _update_groups(collection: MetricCollection, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Update the first member of each compute group, and give the others its states."""
    members: Any = collection._modules
    for member in members.values():
        member.__dict__["_computed"] = None
    for names in collection._groups.values():
        leader = members[names[0]]
        if kwargs:
            leader.update(*args, **leader._filter_kwargs(**kwargs))
        else:
            leader.update(*args)
    collection.__dict__["_state_is_copy"] = False
    for names in collection._groups.values():
        if len(names) == 1:
            continue
        leader = members[names[0]]
        fused_leader = FusedMetric.of(leader)
        shared = {name: getattr(leader, name) for name in (*leader._defaults, "_update_count")}
        for name in names[1:]:
            if fused := FusedMetric.of(members[name]):
                fused.subject.__dict__.update(shared)
                fused.leader = fused_leader
            else:
                for state, value in shared.items():
                    setattr(members[name], state, value)


def _agrees() -> bool:
    """Tell whether torchmetrics' `update()` and ours do the same to a small collection."""

    def outcome(fused: bool) -> object:
        batch = torch.tensor([0.2, 0.9, 0.7]), torch.tensor([0, 1, 0])
        first, second = BinaryAccuracy(sync_on_compute=False), BinaryRecall(sync_on_compute=False)
        collection = MetricCollection([first, second])
        collection.update(*batch)
        collection.compute()
        collection.items()  # This replaces the shared states with copies.
        if fused:
            _update_groups(collection, batch, {})
        else:
            collection.update(*batch)
        plain = (bool, int, type(None))
        held = (vars(one).items() for one in (collection, first, second))
        flags = [{name: value for name, value in one if isinstance(value, plain)} for one in held]
        return flags, first.tp is second.tp, [one.tolist() for one in second._final_state()]

    try:
        with torch.device("cpu"):
            return outcome(False) == outcome(True)
    except Exception:
        return False
