"""Replaces methods of one object without changing its class, in a way that its copies and pickles keep."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import metricbench as mb

_COPYING = ("__reduce__", "__reduce_ex__", "__deepcopy__", "__copy__", "__setattr__", "__getattribute__")


class Hooks:
    """Its bound methods are put in the object's `__dict__`, where they come before the class's."""

    def __init__(self, subject: Any) -> None:
        self.subject = subject

    @classmethod
    def of(cls, subject: Any) -> Self | None:
        hooks = getattr(vars(subject).get("__getstate__"), "__self__", None)
        return hooks if isinstance(hooks, cls) and hooks.subject is subject else None

    def install(self, **methods: Callable[..., Any]) -> None:
        vars(self.subject).update(methods, __getstate__=self.state, __reduce_ex__=self.reduce)

    def state(self) -> Any:
        kind: Any = type(self.subject)
        state = kind.__getstate__(self.subject)
        return {name: one for name, one in state.items() if getattr(one, "__self__", None) is not self}

    def reduce(self, protocol: int) -> tuple[Any, ...]:
        return mb.restore, (type(self.subject),), self.state()


def refuse_overrides(subject: Any, base: type, names: Iterable[str]) -> None:
    """Raise `Unsupported` if the object has its own version of one of these methods, or of copying."""
    for name in (*names, *_COPYING):
        if name in vars(subject) or getattr(type(subject), name, None) is not getattr(base, name, None):
            raise mb.Unsupported(f"it has its own {name}(), which mb.fuse will not bypass")
