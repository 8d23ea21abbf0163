"""Reads counts and times out of a torch.profiler trace, and prepares the trace for storage."""

import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ..store.traces import DEVICE_CALLS, DEVICE_WORK

Event = dict[str, Any]

_NOT_STORED = ("host_name", "traceName", "trace_id", "distributedInfo")


@dataclass(frozen=True)
class Trace:
    document: dict[str, Any]
    """The parsed JSON, in Chrome's trace format."""

    def events(self, *categories: str) -> list[Event]:
        """Return the events of these categories in order of time, each before those nested in it."""
        found = [event for event in self.document["traceEvents"] if event.get("cat") in categories]
        return sorted(found, key=lambda event: (event["ts"], -event.get("dur", 0)))

    def spans(self, name: str) -> list[Event]:
        return [event for event in self.events("user_annotation") if event["name"] == name]

    def operators(self, name: str) -> int:
        """Count the operators called within the spans of this name, leaving out nested calls."""
        spans = self.spans(name)
        count, busy_until = 0, float("-inf")
        for event in _within(self.events("cpu_op"), spans):
            if "::" in event["name"] and event["tid"] == spans[0]["tid"] and event["ts"] >= busy_until:
                count, busy_until = count + 1, _end(event)
        return count

    def kernel_launches(self, name: str) -> int | None:
        """Count the kernels launched within the spans of this name, whenever they ran. None on a CPU."""
        calls = self.events(*DEVICE_CALLS)
        if not calls:
            return None
        launches = {call["args"]["correlation"] for call in _within(calls, self.spans(name))}
        return sum(kernel["args"]["correlation"] in launches for kernel in self.events("kernel"))

    def idle_share(self, name: str) -> float | None:
        """Return the fraction of the first span of this name in which the GPU was idle. None on a CPU."""
        work = self.events(*DEVICE_WORK)
        if not work:
            return None
        span = self.spans(name)[0]
        busy, reached = 0.0, span["ts"]
        for event in work:
            start, end = max(event["ts"], reached), min(_end(event), _end(span))
            if end > start:
                busy, reached = busy + end - start, end
        return max(0.0, float(1 - busy / span["dur"]))

    def peak_bytes(self) -> int:
        """Return the peak of torch's CPU allocator, counted from its level at the start of the trace."""
        memory = [event["args"] for event in self.events("cpu_instant_event") if event["name"] == "[memory]"]
        return int(max(accumulate((one["Bytes"] for one in memory if one["Device Type"] == 0), initial=0)))

    def stored(self, *, rank: int, world_size: int, backend: str) -> bytes:
        """Return the trace as gzipped JSON, without the machine's name or paths."""
        rest = {key: value for key, value in self.document.items() if key not in _NOT_STORED}
        # HolisticTraceAnalysis finds the rank by the text `"rank": N`, space included.
        document = {"distributedInfo": {"backend": backend, "rank": rank, "world_size": world_size}, **rest}
        return gzip.compress(json.dumps(document).encode(), compresslevel=6, mtime=0)


def _end(event: Event) -> float:
    return float(event["ts"] + event["dur"])


def _within(events: Iterable[Event], spans: list[Event]) -> list[Event]:
    return [event for event in events if any(span["ts"] <= event["ts"] <= _end(span) for span in spans)]
