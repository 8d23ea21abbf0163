"""The expectation for a metric that libraries define in several ways. Reproducers embed it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .expectation import Comparison, Expectation


@dataclass(frozen=True)
class ChosenDefinition(Expectation):
    """A number by the definition that was asked for. One by another fails, and is named as such."""

    setting: str = field(kw_only=True)
    """The parameter that chose the definition, as in `border="valid"`."""
    others: Mapping[str, float] = field(kw_only=True)
    """The value for each other setting."""

    def deciding(self, computed: Any) -> Expectation:
        return replace(self, mismatch="definition") if self.followed(computed) else self

    def compare(self, result: Any) -> Comparison:
        comparison = super().compare(result)
        if other := self.followed(result):
            reason = (
                f"{self.others[other]:.6g} is the value by another definition, {other}; "
                f"{self.setting} gives {self.value:.6g}"
            )
            return replace(comparison, reason=reason)
        return comparison

    def followed(self, result: Any) -> str | None:
        """Return the other setting that explains a result which fails, if there is one."""
        if Expectation.compare(self, result).passed:
            return None
        for setting, value in self.others.items():
            if Expectation.compare(replace(self, value=value), result).passed:
                return setting
        return None
