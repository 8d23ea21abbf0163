"""Chooses the rule for one method of one metric: its `update()` or its `compute()`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from typing import Any, Generic, TypeVar

import torch
from torchmetrics import Metric

import metricbench as mb

from .probe import probe
from .rule import Attributes, ComputeRule, Rule

AnyRule = TypeVar("AnyRule", Rule, ComputeRule)


class Method(Generic[AnyRule]):
    """Holds the method's rule for the present settings and device, or the reason that it has none."""

    def __init__(self, metric: Metric, name: str, rules: Sequence[type[AnyRule]]) -> None:
        self._metric, self.name = metric, name
        self.owner: Any = next(kind for kind in type(metric).__mro__ if name in vars(kind))
        """The class that defines the method."""
        self.rule: AnyRule | None = None
        self.reason = ""
        self.rule_class: type[AnyRule] | None = None
        """None if no settings and no device would give the method a rule."""
        try:
            self.rule_class = self._find(rules)
        except mb.Unsupported as reason:
            self.reason = str(reason)
        # Thresholds and a data range are tensors, which a rule reads at each call or does not need.
        settings = self.rule_class.settings if self.rule_class else ()
        held = (vars(metric).keys() - metric._defaults.keys()) & set(settings)
        self._read_settings: Callable[[Attributes], object] = itemgetter(*held) if held else lambda _: ()
        self._settings: object = ()

    def _find(self, rules: Sequence[type[AnyRule]]) -> type[AnyRule]:
        metric, name, owner = self._metric, self.name, self.owner
        if not owner.__module__.startswith("torchmetrics."):
            raise mb.Unsupported(f"it has its own {name}(), and the kernels cover only torchmetrics' code")
        named = [rule for rule in rules if rule.__name__ == owner.__name__]
        if not named:
            raise mb.Unsupported(f"no kernel covers {owner.__name__}.{name}()")
        found = next((rule for rule in named if metric._defaults.keys() >= set(rule.states)), None)
        if found is None:
            missing = min(set(named[0].states) - metric._defaults.keys())
            raise mb.Unsupported(f"it has no state named {missing}, which the kernel needs")
        for setting in found.settings:
            if hasattr(type(metric), setting):  # A property could change without a sign.
                raise mb.Unsupported(
                    f"its {setting} is a property or a class attribute, so mb.fuse would not notice a change "
                    "of it"
                )
        if not _has_usual_wrapper(metric, name):
            raise mb.Unsupported(f"other code has replaced its {name}()")
        return found

    def is_stale(self) -> bool:
        """Tell whether a setting has changed since the rule was chosen."""
        try:
            return self._read_settings(self._metric.__dict__) != self._settings
        except (KeyError, RuntimeError, ValueError):  # A setting is gone, or has become an array.
            return True

    def choose(self, device: torch.device, probe_again: bool) -> None:
        if not self.rule_class:
            return
        self.rule = None
        try:
            self._settings = _with_new_lists(self._read_settings(vars(self._metric)))
            with _plain_modes(device):
                rule = self.rule_class(self._metric, device)
                self._check_attributes(rule)
                probe(self._metric, self.owner, rule, again=probe_again)
        except mb.Unsupported as reason:
            self.reason = str(reason)
        except Exception as error:  # Such as a kernel that does not build, or a setting that is gone.
            self.reason = f"setting its kernel up raised {type(error).__name__}: {error}"
        else:
            self.rule = rule

    def _check_attributes(self, rule: AnyRule) -> None:
        defaults: Attributes = self._metric._defaults
        is_for_tensors = isinstance(rule, Rule) and not rule.keeps_batches
        if is_for_tensors and any(isinstance(defaults[name], list) for name in rule.states):
            raise mb.Unsupported("one of its states is a list, and the kernel adds only to tensors")
        code = inspect.unwrap(getattr(self.owner, self.name)).__code__
        known = {*rule.settings, *defaults, *(rule.read_each_time if isinstance(rule, Rule) else ())}
        if unknown := (set(code.co_names) & vars(self._metric).keys()) - known:
            raise mb.Unsupported(
                f"the installed torchmetrics' {self.name}() reads the attribute {min(unknown)}, which the "
                "kernel does not know"
            )


def _with_new_lists(settings: object) -> object:
    """Copy the lists among the settings, so that a change in place shows."""
    if type(settings) is tuple or type(settings) is list:
        return type(settings)(map(_with_new_lists, settings))
    return settings


def _has_usual_wrapper(metric: Metric, name: str) -> bool:
    """Tell whether the instance's method is torchmetrics' wrapper of the class's, watched or not."""
    wrapper: Any = vars(metric).get(name)
    while type(wrapper).__module__.startswith("metricbench."):
        wrapper = getattr(wrapper, "__wrapped__", None)
    usual = getattr(Metric, f"_wrap_{name}")(metric, print).__code__
    method = getattr(wrapper, "__wrapped__", None)
    return (
        getattr(wrapper, "__code__", None) is usual
        and getattr(method, "__func__", None) is getattr(type(metric), name)
        and getattr(method, "__self__", None) is metric
    )


@contextmanager
def _plain_modes(device: torch.device) -> Iterator[None]:
    """Make tensors that can be changed outside inference mode, and on this device unless told otherwise."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        # Under autocast, a rule may hand the probe's batches back.
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            modes.enter_context(torch.autocast(device.type, enabled=False))
        if torch.get_default_device().type not in ("cpu", device.type):
            modes.enter_context(device)
        yield
