"""Tells from a rank's Python stack whether it is waiting for a collective of torch.distributed.

torch waits for an asynchronous collective in C++, so the stack ends at the caller's line, as it does for any
other sleep. A rank therefore wraps the methods that wait: while one of `MARKERS` is the innermost frame,
the rank is waiting for a collective. Waits for other futures have no such frame.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from traceback import FrameSummary
from typing import Any
from weakref import WeakKeyDictionary

MARKERS = {"wait": "Work.wait", "wait_for_work_future": "Future.wait"}
"""The functions below that wait for nothing but a collective, each with the name that reports give it."""

_C10D = "torch/distributed/distributed_c10d.py"
_FUNCTIONAL = "torch/distributed/_functional_collectives.py"
_DISPATCH = re.compile(r"torch/(_ops|_library/\w+)\.py$")


def collective(frames: list[FrameSummary]) -> str | None:
    """Return the public torch.distributed function that the rank is in, or None."""
    while frames and _DISPATCH.search(frames[-1].filename):
        frames = frames[:-1]
    if not frames:
        return None
    last = frames[-1]
    if last.filename == __file__:
        marker = MARKERS.get(last.name)
        return marker and (collective(frames[:-1]) or marker)
    if last.filename.endswith(_FUNCTIONAL):
        return last.name if last.name == "wait_tensor" else None
    if not last.filename.endswith(_C10D):
        return None
    inside = [frame.name for frame in frames if frame.filename.endswith(_C10D)]
    name = next((name for name in inside if not name.startswith("_") and name != "wrapper"), inside[0])
    return None if name.startswith(("get_", "is_")) else name  # These only look something up.


def mark_collective_waits() -> None:
    """Wrap `Work.wait`, and `Future.wait` for the futures that follow from a `Work`. Call it once."""
    from ..torch_internals import native

    work_class, future_class = native._distributed_c10d.Work, native.Future
    plain_work_wait, plain_get_future = work_class.wait, work_class.get_future
    plain_future_wait, plain_then, plain_collect = future_class.wait, future_class.then, native._collect_all
    awaited: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()  # The works that a future depends on.

    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        return plain_work_wait(self, *args, **kwargs)

    def wait_for_work_future(work: Any) -> None:
        with suppress(RuntimeError):  # The caller's future raises that, unless a callback handles it.
            plain_future_wait(plain_get_future(work))

    def wait_for_future(self: Any) -> Any:
        # The collectives are awaited first and alone, since a callback after them may sleep for any reason.
        for work in awaited.get(self, ()):
            wait_for_work_future(work)
        return plain_future_wait(self)

    def depending(future: Any, works: list[Any]) -> Any:
        if works:
            awaited[future] = works
        return future

    def get_future(self: Any) -> Any:
        return depending(plain_get_future(self), [self])

    def then(self: Any, callback: Callable[[Any], Any]) -> Any:
        return depending(plain_then(self, callback), awaited.get(self, []))

    def collect_all(futures: Sequence[Any]) -> Any:
        return depending(plain_collect(futures), [work for one in futures for work in awaited.get(one, ())])

    work_class.wait, work_class.get_future = wait, get_future
    future_class.wait, future_class.then, native._collect_all = wait_for_future, then, collect_all
