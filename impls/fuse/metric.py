"""Fuses one `torchmetrics.Metric`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torchmetrics import Metric

import metricbench as mb

from .hooks import Hooks, refuse_overrides
from .method import Method
from .steps import add_batch, can_forward, compute_value, forward_batch
from .table import COMPUTE_RULES, RULES

_PARTS_OF_UPDATE = ("_update_state", "_wrap_update", "_wrap_compute", "__getstate__", "__setstate__")
_PARTS_OF_FORWARD = ("reset", "_copy_state_dict", "_reduce_states", "sync", "sync_context")
_REPLACED = ("_forward_reduce_state_update", "_apply", "extra_repr")
_BAD_VALUES = "_fused_bad_values"
"""In a pickle, how many bad values `compute()` has yet to report."""


class FusedMetric(Hooks):
    """Making one changes nothing, and raises `Unsupported` for a class that cannot be fused."""

    subject: Metric

    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._update = Method(metric, "update", RULES)
        self._compute = Method(metric, "compute", COMPUTE_RULES)
        self._methods: list[Method[Any]] = [one for one in (self._update, self._compute) if one.rule_class]
        """Those that are replaced."""
        if not self._methods:
            raise mb.Unsupported(self._update.reason)
        refuse_overrides(metric, self._methods[0].owner, _PARTS_OF_UPDATE)
        for name in _REPLACED:
            if name in vars(metric):
                raise mb.Unsupported(f"it has its own {name}(), which mb.fuse will not bypass")
        self._has_usual_forward = all(
            getattr(type(metric), name, None) is getattr(Metric, name, False)
            for name in (*_PARTS_OF_FORWARD, "_forward_reduce_state_update")
        )
        self._device: torch.device | None = None
        self.leader: FusedMetric | None = None
        """In a collection, the member that is updated in this one's place."""
        self._bad_values, self._checks_compute = 0, False

    def choose(self, *, probe_again: bool = False) -> None:
        """Make the rules for the metric's present settings and device."""
        self._collect_bad_values()
        self._device = self._state_device()
        for method in self._methods:
            method.choose(self._device, probe_again)

    @property
    def obstacle(self) -> str | None:
        """Why the metric does not count as fused, or None if it does."""
        if self._update.rule_class and self._update.rule_class.needs_compute_rule:
            return None if self._compute.rule else self._compute.reason
        return None if any(one.rule for one in self._methods) else self._methods[0].reason

    @property
    def description(self) -> str:
        """Which kernels do the work, such as `fused by custom-cpu (Confusion)`."""
        return ", ".join(filter(None, (one.rule and one.rule.description for one in self._methods)))

    def attach(self) -> None:
        metric, attributes = self.subject, vars(self.subject)
        self._bad_values += attributes.pop(_BAD_VALUES, 0)
        # Loading a pickle wraps the methods in this way too, so `metricbench audit` sees the new ones.
        kept = {name: attributes.pop(name) for name in ("update", "compute")}
        attributes.update(_wrap_update=self._wrap_update, _wrap_compute=self._wrap_compute)
        Metric.__setstate__(metric, {})
        del attributes["_wrap_update"], attributes["_wrap_compute"]
        for method in self._methods:
            del kept[method.name]
        attributes.update(kept)
        self.install(
            _forward_reduce_state_update=self._forward, _apply=self._apply, extra_repr=self._describe
        )
        self._watch_compute()

    def state(self) -> Any:
        self._collect_bad_values()
        return super().state() | ({_BAD_VALUES: self._bad_values} if self._bad_values else {})

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        metric, method = self.subject, self._update
        original = Metric._wrap_update(metric, update)

        @wraps(update)
        def fused_update(*args: Any, **kwargs: Any) -> None:
            if not is_compiling():
                if method.is_stale():
                    self._choose_again()
                inputs, attributes = _in_order(args, kwargs) if kwargs else args, metric.__dict__
                if method.rule and len(inputs) == 2 and add_batch(method.rule, attributes, *inputs):
                    if attributes["compute_on_cpu"]:
                        metric._move_list_states_to_cpu()
                    return
            original(*args, **kwargs)

        return fused_update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """Put the rule inside torchmetrics' wrapper, which caches the value and syncs the states."""
        metric, method = self.subject, self._compute

        @wraps(compute)
        def fused_compute(*args: Any, **kwargs: Any) -> Any:
            if not (args or kwargs or is_compiling() or is_tracing()):
                if method.is_stale():
                    self._choose_again()
                if method.rule and (value := compute_value(method.rule, metric.__dict__)) is not None:
                    return value
            return compute(*args, **kwargs)

        return Metric._wrap_compute(metric, fused_compute)

    def _choose_again(self) -> None:
        self.choose()
        self._watch_compute()

    def _forward(self, /, *args: Any, **kwargs: Any) -> Any:
        metric, attributes = self.subject, self.subject.__dict__
        usual = not (is_compiling() or is_tracing()) and self._update.rule and self._has_usual_forward
        if usual and attributes.keys().isdisjoint(_PARTS_OF_FORWARD) and can_forward(attributes):
            return forward_batch(metric, *args, **kwargs)
        return type(metric)._forward_reduce_state_update(metric, *args, **kwargs)

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        moved = type(self.subject)._apply(self.subject, *args, **kwargs)
        if self._state_device() != self._device:
            self._choose_again()
        return moved

    def _describe(self) -> str:
        if any(one.is_stale() for one in self._methods):
            self._choose_again()
        own = type(self.subject).extra_repr(self.subject)
        words = f"not fused, because {self.obstacle.splitlines()[0]}" if self.obstacle else self.description
        return f"{own}, {words}" if own else words

    def _state_device(self) -> torch.device:
        """A checkpoint or `map_location` can move the states, and leave the metric's `device` behind."""
        states = (getattr(self.subject, name, None) for name in self.subject._defaults)
        return next((one.device for one in states if isinstance(one, Tensor)), self.subject.device)

    def _collect_bad_values(self) -> None:
        """Read the count of a GPU's rule, which waits for the device."""
        rule = self._update.rule
        if rule and not rule.on_cpu and (found := int(rule.bad_values)):
            self._bad_values += found
            rule.bad_values.zero_()

    def _watch_compute(self) -> None:
        """Once bad values may have been counted, have `compute()` report them."""
        rule = self._update.rule
        if self._checks_compute or not (self._bad_values or (rule and not rule.on_cpu)):
            return
        self._checks_compute, compute = True, self.subject.compute

        @wraps(compute)
        def checked_compute(*args: Any, **kwargs: Any) -> Any:
            # This comes first, so that the other ranks are not left waiting.
            value = compute(*args, **kwargs)
            in_forward = self.subject._enable_grad
            if not in_forward and not is_compiling():
                self._report_bad_values()
            return value

        vars(self.subject)["compute"] = checked_compute

    def _report_bad_values(self) -> None:
        found = 0
        for one in filter(None, (self, self.leader)):
            one._collect_bad_values()
            found, one._bad_values = found + one._bad_values, 0
        if found:
            raise RuntimeError(
                f"{type(self.subject).__name__}: an earlier update() was given labels that are out of range. "
                "On a GPU, a fused metric reports that only in compute(), so that update() need not wait "
                "for the device. Correct the labels or set ignore_index, and call reset()."
            )


def _in_order(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Return (preds, target), or nothing if the arguments are any others."""
    names = ("preds", "target")[len(args) :]
    return (*args, *(kwargs[name] for name in names)) if kwargs.keys() == set(names) else ()
