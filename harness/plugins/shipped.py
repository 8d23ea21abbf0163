"""Loads pickles of the shipped implementations, and keeps a library's object from ignoring a new setting."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from ..catalog import DEFINITIONS
from ..errors import UsageError
from ..libraries import library_of
from .adapters import adapt
from .contract import Context, Metric
from .registry import SHIPPED


def restore(metric: str | type, impl: str = "", ctx: Context | None = None, state: Any = None) -> Any:
    """Build what a pickle names. Pickles call this, and you need not.

    With a context, it builds a metric's shipped implementation, and never a user's code, even if that has
    taken these names. `state` is the states' values with the device that they were saved on, or else a
    library's object. Alone, `metric` names an adapter's helper, or is the class of a fused object.
    """
    if ctx is None or isinstance(metric, type):
        return import_module(SHIPPED).restore_part(metric)
    ctx = replace(ctx, params=DEFINITIONS[metric].resolve(ctx.params))
    if not isinstance(state, tuple):
        return fix_settings(adapt(state, ctx), metric, impl, ctx)
    return import_module(SHIPPED).restore(metric, impl, ctx, *state)


restore.__module__ = "metricbench"  # Pickles then name it by its public name.


def fix_settings(made: Any, metric: str, impl: str, ctx: Context) -> Metric:
    """Make a shipped implementation refuse an assignment to a parameter that it has no attribute for.

    `metric.k = 3` would else be stored and never read, where the library's name for it is `top_k`.
    """
    unread = frozenset({*ctx.params, *DEFINITIONS[metric].optional} - set(dir(made)))
    if unread or _is_adapter(made):
        vars(made)["_created_as"] = metric, impl, ctx
        vars(made).pop("__reduce_ex__", None)  # A fused object has its own, which would hide the class's.
        kind: Any = type(made)
        made.__class__ = _refusing(kind, unread)
    guarded: Metric = made
    return guarded


def _is_adapter(made: Any) -> bool:
    adapter = library_of(vars(made).get("metric")).adapter
    return isinstance(adapter, type) and isinstance(made, adapter)


@cache
def _refusing(kind: Any, unread: frozenset[str]) -> type:
    class Refusing(kind):  # type: ignore[misc]
        def __setattr__(self, name: str, value: Any) -> None:
            if name in unread:
                metric, impl, _ = self._created_as
                raise UsageError(
                    f"{metric}: {name} cannot be changed once the metric is made, since {impl} would not "
                    f"read it. Create another metric with {name}={value!r}."
                )
            super().__setattr__(name, value)

        def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
            attributes = dict(vars(self))
            metric, impl, ctx = attributes.pop("_created_as")
            given = {name: one for name, one in ctx.params.items() if getattr(one, "given", True)}
            arguments = metric, impl, replace(ctx, params=given)
            if _is_adapter(self):
                rebuilt = vars(kind(self.metric, ctx))
                added = {name: one for name, one in attributes.items() if name not in rebuilt}
                return restore, (*arguments, self.metric), added
            if "__getstate__" in attributes:  # It is fused, and its methods must not pass to another object.
                plain, state = restore(kind), attributes["__getstate__"]()
                del state["_created_as"]
                plain.__setstate__(state)
            else:
                plain = object.__new__(kind)
                vars(plain).update(attributes)
            return restore, (*arguments, plain)

    Refusing.__name__ = Refusing.__qualname__ = kind.__name__
    Refusing.__module__ = kind.__module__
    return Refusing
