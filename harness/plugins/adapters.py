"""Gives what an implementation returns the three methods of the contract."""

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import Unsupported
from ..libraries import library_of
from .contract import Context, Metric


class DictAdapter:
    """Gives each batch to all metrics of a dictionary, and computes a dictionary of their results."""

    def __init__(self, members: Mapping[str, Any], ctx: Context) -> None:
        self.members = {name: adapt(member, ctx) for name, member in members.items()}
        self.compute: Callable[[], Any] = self.compute_each

    def reset(self) -> None:
        for member in self.members.values():
            member.reset()

    def update(self, *inputs: Any, **named: Any) -> None:
        for member in self.members.values():
            member.update(*inputs, **named)

    def compute_each(self) -> dict[str, Any]:
        return {name: member.compute() for name, member in self.members.items()}


def adapt(made: Any, ctx: Context) -> Metric:
    """Wrap what an implementation returned, if it needs an adapter. Raise `Unsupported` if it cannot run."""
    if isinstance(made, type):
        raise TypeError(
            f"the implementation returned the class {made.__name__} itself. Return an instance of it."
        )
    if reason := library_of(made).unsupported_on.get(ctx.backend):
        raise Unsupported(reason)
    if adapter := library_of(made).adapter:
        return adapter(made, ctx)
    missing = [name for name in ("reset", "update", "compute") if not callable(getattr(made, name, None))]
    if missing and isinstance(made, Mapping) and made:
        library, *others = {library_of(member) for member in made.values()}
        one_by_one = DictAdapter(made, ctx)
        return one_by_one if others else library.adapt_dictionary(made, ctx, one_by_one)
    if missing:
        given = "None" if made is None else f"a {type(made).__name__}"
        raise TypeError(
            f"the implementation returned {given}, which lacks {'(), '.join(missing)}(). "
            "Return an object that has reset(), update() and compute(), or a library's metric."
        )
    metric: Metric = made
    return metric
