"""The expectations for a metric that libraries define in several ways. Reproducers embed them."""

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


@dataclass(frozen=True)
class AnyDefinition(Expectation):
    """A number by any of several definitions, so that libraries which follow different ones all pass."""

    definitions: Mapping[str, float] = field(kw_only=True)
    """The value for each setting, such as `border=valid`."""

    def deciding(self, computed: Any) -> Expectation:
        return self._by(next(iter(self._errors(computed))))

    def compare(self, result: Any) -> Comparison:
        return self.deciding(result).compare(result)

    def followed(self, result: Any) -> str | None:
        """Return the setting nearest to the result, or None if it passes and could be by another too."""
        (nearest, error), *others = self._errors(result).items()
        unclear = self.compare(result).passed and any(other <= 4 * error for _, other in others)
        return None if unclear else nearest

    def _by(self, setting: str) -> Expectation:
        return Expectation(self.definitions[setting], self.scale, tolerance=self.tolerance)

    def _errors(self, result: Any) -> dict[str, float]:
        """Return the result's error by each definition, the smallest first."""
        found = {setting: self._by(setting).compare(result).error for setting in self.definitions}
        errors = {setting: float("inf") if error is None else error for setting, error in found.items()}
        return dict(sorted(errors.items(), key=lambda item: item[1]))
