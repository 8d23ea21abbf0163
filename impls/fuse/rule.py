"""The base classes of rules, which do what a torchmetrics class's `update()` or `compute()` does."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

import metricbench as mb

from ..metrics.base import Statistic
from .totals import Totals, totals_for

Attributes = dict[str, Any]
"""A metric's `__dict__`, which has its states and settings."""
Changes = dict[str, Any]
"""What a batch does to each state, by the state's name."""
Batch = tuple[Tensor, Tensor]

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_MAX_LAYOUTS = 1024


class Rule:
    """Does what `update()` does, with a kernel.

    It is made for one device and one value of each setting, and raises `Unsupported` if it cannot be.
    On a CPU it takes a batch only where it is sure of torchmetrics' result. On a GPU it cannot look at the
    values without waiting, so it counts those that torchmetrics would refuse in `bad_values`.
    """

    states: ClassVar[tuple[str, ...]]
    settings: ClassVar[tuple[str, ...]] = ()
    """Every attribute that torchmetrics' `update()` may read, apart from the states."""
    read_each_time: ClassVar[tuple[str, ...]] = ()
    """Further such attributes, which the rule reads anew for each batch. They may be the class's."""
    differentiable: ClassVar[bool] = False
    in_place: ClassVar[bool] = True
    """Whether torchmetrics adds to its states in place. Otherwise it replaces them, and so does the rule."""
    keeps_batches: ClassVar[bool] = False
    """Whether the states are lists. A change is then a list of what to append."""
    needs_compute_rule: ClassVar[bool] = False
    """Whether `compute()` takes nearly all the time, so that this rule alone does not make a metric fused."""

    def __init__(self, metric: Any, device: torch.device) -> None:
        self._totals_class = totals_for(device)
        self.on_cpu = self._totals_class.on_cpu
        self.bad_values = torch.zeros((), dtype=torch.int64, device=device)
        self.device, self.tensor_type = self.bad_values.device, type(self.bad_values)
        self.description = ""
        self.shortcut: Callable[..., Any] | None = None
        """Checks a usual batch and adds it to the stat scores in one call: see `add_stat_scores` in C++."""
        self._layouts: dict[tuple[object, ...], bool] = {}
        self.ignore_index: int | None = None
        if "ignore_index" in self.settings and metric.ignore_index is not None:
            self.ignore_index = whole_number(metric, "ignore_index", -(2**31) + 1)
        if getattr(metric, "multidim_average", "global") != "global":
            raise mb.Unsupported(
                f"it has multidim_average={metric.multidim_average!r}, and the kernel covers only 'global'"
            )

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        """Tell by shapes and dtypes whether torchmetrics takes a batch, and reads it as the rule does."""
        raise NotImplementedError

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        """Return what to add to each state, or the new states if not `in_place`. None hands it back."""
        raise NotImplementedError

    def examples(self, generator: torch.Generator) -> Iterator[tuple[Any, Any]]:
        """Yield small batches on the CPU that show torchmetrics' conventions, and that the rule takes."""
        raise NotImplementedError

    def blank_states(self) -> Mapping[str, Tensor]:
        """Return the states that do not have the same shape for all settings, filled with zeros."""
        return {}

    def narrow(self) -> bool:
        """Give up the batches on which torchmetrics' releases are known to differ. Return whether any."""
        return False

    def changes(self, attributes: Attributes, preds: Any, target: Any) -> Changes | None:
        """Measure a batch of plain tensors that the rule takes. A rule for other inputs overrides this."""
        if not (type(preds) is type(target) is self.tensor_type and self.takes(preds, target)):
            return None
        if (self.in_place or self.differentiable) and not self.has_usual_states(attributes):
            return None
        if preds.requires_grad or target.requires_grad:
            if self.keeps_batches or (self.differentiable and attributes["_enable_grad"]):
                return None
            preds, target = preds.detach(), target.detach()
        return self.measure(attributes, preds, target)

    def takes(self, preds: Tensor, target: Tensor) -> bool:
        """Like `accepts`, but check the device too, and remember the answer."""
        layout = preds.dtype, preds.shape, preds.device, target.dtype, target.shape, target.device
        answer = self._layouts.get(layout)
        if answer is None:
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            here = preds.device == target.device == self.device
            answer = self._layouts[layout] = here and preds.numel() > 0 and self.accepts(preds, target)
        return answer

    def has_usual_states(self, attributes: Attributes) -> bool:
        if self.keeps_batches:
            return all(type(attributes[name]) is list for name in self.states)
        for name in self.states:
            state = attributes[name]
            if type(state) is not self.tensor_type or state.requires_grad or state.device != self.device:
                return False
        return True

    def totals(self, statistic: Statistic) -> Totals:
        made = self._totals_class(statistic, self.device)
        self.description = f"fused by {made.implementation} ({statistic.kernel.name})"
        return made

    def count(self, totals: Totals, preds: Tensor, target: Tensor) -> bool:
        """Measure a batch in which torchmetrics refuses a bad label. Return False to hand the batch back."""
        if not totals.measure(preds, target):
            return False
        if not self.on_cpu:
            self.bad_values += totals.views["bad_labels"]
        return True

    def holds_ignore_index(self, dtype: torch.dtype) -> bool:
        """Tell whether labels of this type compare with `ignore_index` without wrapping round or rounding."""
        if self.ignore_index is None:
            return True
        if dtype in INTEGERS:
            return torch.iinfo(dtype).min <= self.ignore_index <= torch.iinfo(dtype).max
        return dtype in (torch.float32, torch.float64) and abs(self.ignore_index) < 2**24

    def example_labels(self, classes: int, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        labels = torch.randint(classes, shape, generator=generator, device="cpu")
        if self.ignore_index is not None:
            labels.view(-1)[::5] = self.ignore_index
        return labels


class ComputeRule:
    """Does what `compute()` does with the states, once torchmetrics has synced them.

    Like a `Rule`, it is made for one device and one value of each setting, or raises `Unsupported`.
    """

    states: ClassVar[tuple[str, ...]] = ()
    """The states that a metric must have."""
    settings: ClassVar[tuple[str, ...]] = ()
    """Every attribute that torchmetrics' `compute()` may read, apart from the states."""
    rounding: ClassVar[float] = 1e-6
    """How far a float may be from torchmetrics' in the probe."""

    def __init__(self, metric: Any, device: torch.device) -> None:
        self.device, self.description = device, ""

    def compute(self, attributes: Attributes) -> Any:
        """Return the value, with torchmetrics' types and warnings, and change nothing.

        None or an exception hands the states back, so warn last. After a sync, a list state may be a tensor.
        """
        raise NotImplementedError

    def examples(self, generator: torch.Generator) -> Iterator[list[tuple[Any, ...]]]:
        """Yield small evaluations that the rule takes, each as a list of `update()`'s arguments on a CPU."""
        raise NotImplementedError


def whole_number(metric: Any, name: str, least: int) -> int:
    value = getattr(metric, name)
    if type(value) is not int or not least <= value <= 2**30:
        raise mb.Unsupported(
            f"its {name} is {value!r}, and the kernel needs a whole number from {least} to 2**30"
        )
    return value


def example_scores(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Draw eighths from 0 to 1, so that many tie with each other and with a threshold."""
    return torch.randint(9, shape, generator=generator, device="cpu").float() / 8
