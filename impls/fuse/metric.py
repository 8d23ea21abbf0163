"""Fuses one `torchmetrics.Metric`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torchmetrics import Metric

import metricbench as mb

from . import classification, sums
from .hooks import Hooks, refuse_overrides
from .probe import probe
from .rule import Attributes, Rule
from .steps import add_batch, can_forward, forward_batch

RULES: dict[str, type[Rule]] = {
    rule.__name__: rule
    for rule in (
        classification.BinaryStatScores,
        classification.MulticlassStatScores,
        classification.MultilabelStatScores,
        classification.BinaryConfusionMatrix,
        classification.MulticlassConfusionMatrix,
        classification.MultilabelConfusionMatrix,
        classification.BinaryPrecisionRecallCurve,
        classification.MulticlassPrecisionRecallCurve,
        classification.MultilabelPrecisionRecallCurve,
        sums.MeanSquaredError,
        sums.MeanAbsoluteError,
        sums.R2Score,
        sums.PeakSignalNoiseRatio,
        sums.Perplexity,
    )
}
"""A rule has the name of the torchmetrics class whose `update()` it does, for all that inherit it."""

_PARTS_OF_UPDATE = ("_update_state", "_wrap_update", "__getstate__", "__setstate__")
_PARTS_OF_FORWARD = ("reset", "_copy_state_dict", "_reduce_states", "sync", "sync_context")
_REPLACED = ("_forward_reduce_state_update", "_apply", "extra_repr")
_BAD_VALUES = "_fused_bad_values"
"""In a pickle, how many bad values `compute()` has yet to report."""


class FusedMetric(Hooks):
    """Making one changes nothing, and raises `Unsupported` for a class that cannot be fused."""

    subject: Metric

    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._owner: Any = next(kind for kind in type(metric).__mro__ if "update" in vars(kind))
        if not self._owner.__module__.startswith("torchmetrics."):
            raise mb.Unsupported("it has its own update()")
        if self._owner.__name__ not in RULES:
            raise mb.Unsupported(f"no kernel does what {self._owner.__name__}.update() does")
        self._rule_class = RULES[self._owner.__name__]
        refuse_overrides(metric, self._owner, _PARTS_OF_UPDATE)
        for name in _REPLACED:
            if name in vars(metric):
                raise mb.Unsupported(f"it has its own {name}()")
        for name in self._rule_class.settings:
            if hasattr(type(metric), name):  # A property could change without a sign.
                raise mb.Unsupported(f"its {name} is an attribute of its class")
        if not _has_usual_update(metric):
            raise mb.Unsupported("its update() has been replaced")
        self._has_usual_forward = all(
            getattr(type(metric), name, None) is getattr(Metric, name, False)
            for name in (*_PARTS_OF_FORWARD, "_forward_reduce_state_update")
        )
        # Thresholds and a data range are tensors, which a rule reads at each update or does not need.
        held = (vars(metric).keys() - metric._defaults.keys()) & set(self._rule_class.settings)
        self._read_settings: Callable[[Attributes], object] = itemgetter(*held) if held else lambda _: ()
        self._settings: object = None
        self._device: torch.device | None = None
        self.rule: Rule | None = None
        self.reason = ""
        """Why there is no rule."""
        self.leader: FusedMetric | None = None
        """In a collection, the member that is updated in this one's place."""
        self._bad_values, self._checks_compute = 0, False

    def choose(self, *, probe_again: bool = False) -> None:
        """Make the rule for the metric's present settings and device, or note why there is none."""
        self._collect_bad_values()
        metric, self.rule = self.subject, None
        try:
            self._settings, self._device = self._read_settings(vars(metric)), self._state_device()
            with _plain_modes(self._device):
                rule = self._rule_class(metric, self._device)
                self._check_attributes(rule)
                probe(metric, self._owner, rule, again=probe_again)
        except mb.Unsupported as reason:
            self.reason = str(reason)
        except Exception as error:  # Such as a kernel that does not build, or a setting that is gone.
            self.reason = f"{type(error).__name__}: {error}"
        else:
            self.rule = rule

    def attach(self) -> None:
        metric, attributes = self.subject, vars(self.subject)
        self._bad_values += attributes.pop(_BAD_VALUES, 0)
        # Loading a pickle wraps update() in this way too, so `metricbench audit` sees the new one.
        compute = attributes["compute"]
        del attributes["update"]
        attributes["_wrap_update"] = self._wrap_update
        Metric.__setstate__(metric, {})
        del attributes["_wrap_update"]
        attributes["compute"] = compute
        self.install(
            _forward_reduce_state_update=self._forward, _apply=self._apply, extra_repr=self._describe
        )
        self._watch_compute()

    def state(self) -> Any:
        self._collect_bad_values()
        return super().state() | ({_BAD_VALUES: self._bad_values} if self._bad_values else {})

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        metric = self.subject
        original = Metric._wrap_update(metric, update)

        @wraps(update)
        def fused_update(*args: Any, **kwargs: Any) -> None:
            if not is_compiling() and (rule := self._current_rule()):
                inputs = _in_order(args, kwargs) if kwargs else args
                if len(inputs) == 2 and add_batch(rule, metric.__dict__, inputs[0], inputs[1]):
                    return
            original(*args, **kwargs)

        return fused_update

    def _current_rule(self) -> Rule | None:
        try:
            changed = self._read_settings(self.subject.__dict__) != self._settings
        except (KeyError, RuntimeError, ValueError):  # A setting is gone, or has become an array.
            self.reason = "a setting has been deleted, or is no plain value"
            return None
        if changed:
            self.choose()
            self._watch_compute()
        return self.rule

    def _forward(self, /, *args: Any, **kwargs: Any) -> Any:
        metric, attributes = self.subject, self.subject.__dict__
        usual = not (is_compiling() or is_tracing()) and self.rule is not None and self._has_usual_forward
        if usual and attributes.keys().isdisjoint(_PARTS_OF_FORWARD) and can_forward(attributes):
            return forward_batch(metric, *args, **kwargs)
        return type(metric)._forward_reduce_state_update(metric, *args, **kwargs)

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        moved = type(self.subject)._apply(self.subject, *args, **kwargs)
        if self._state_device() != self._device:
            self.choose()
            self._watch_compute()
        return moved

    def _describe(self) -> str:
        rule, own = self._current_rule(), type(self.subject).extra_repr(self.subject)
        words = rule.description if rule else f"without its kernel: {self.reason.splitlines()[0]}"
        return f"{own}, {words}" if own else words

    def _state_device(self) -> torch.device:
        """A checkpoint or `map_location` can move the states, and leave the metric's `device` behind."""
        state = getattr(self.subject, self._rule_class.states[0], None)
        return state.device if isinstance(state, Tensor) else self.subject.device

    def _check_attributes(self, rule: Rule) -> None:
        metric = self.subject
        if missing := set(rule.states) - metric._defaults.keys():
            raise mb.Unsupported(f"it has no state {min(missing)}")
        if not all(isinstance(one, Tensor) for one in metric._defaults.values()):
            raise mb.Unsupported("one of its states is a list")
        read = set(inspect.unwrap(self._owner.update).__code__.co_names) & vars(metric).keys()
        if unknown := read - {*rule.settings, *metric._defaults}:
            raise mb.Unsupported(
                f"this torchmetrics' update() reads {min(unknown)}, which the kernel does not"
            )

    def _collect_bad_values(self) -> None:
        """Read the count of a GPU's rule, which waits for the device."""
        if self.rule and not self.rule.on_cpu and (found := int(self.rule.bad_values)):
            self._bad_values += found
            self.rule.bad_values.zero_()

    def _watch_compute(self) -> None:
        """Once bad values may have been counted, have `compute()` report them."""
        if self._checks_compute or not (self._bad_values or (self.rule and not self.rule.on_cpu)):
            return
        self._checks_compute, compute = True, self.subject.compute

        @wraps(compute)
        def checked_compute(*args: Any, **kwargs: Any) -> Any:
            value = compute(
                *args, **kwargs
            )  # This comes first, so that the other ranks are not left waiting.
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
                "A fused metric on a GPU finds that only in compute(). Correct the labels or set "
                "ignore_index, and call reset()."
            )


def _in_order(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Return (preds, target), or nothing if the arguments are any others."""
    names = ("preds", "target")[len(args) :]
    return (*args, *(kwargs[name] for name in names)) if kwargs.keys() == set(names) else ()


def _has_usual_update(metric: Metric) -> bool:
    """Tell whether the instance's `update` is torchmetrics' wrapper of the class's, watched or not."""
    update: Any = vars(metric).get("update")
    while type(update).__module__.startswith("metricbench."):
        update = getattr(update, "__wrapped__", None)
    usual = Metric._wrap_update(metric, _in_order).__code__
    method = getattr(update, "__wrapped__", None)
    return (
        getattr(update, "__code__", None) is usual
        and getattr(method, "__func__", None) is type(metric).update
        and getattr(method, "__self__", None) is metric
    )


@contextmanager
def _plain_modes(device: torch.device) -> Iterator[None]:
    """Make tensors that can be changed outside inference mode, and on this device unless told otherwise."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        if torch.get_default_device().type not in ("cpu", device.type):
            modes.enter_context(device)
        yield
