"""Read the events that a timeline shows from a profiler's trace."""

import gzip
import json
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

from ...store.traces import COMPUTE, DEVICE_CALLS, DEVICE_WORK, UPDATE

Kind = Literal["update", "compute", "collective", "blocking", "read", "kernel"]
Span = tuple[float, float]
"""The start and the length of an event, in seconds."""
Lane = dict[Kind, list[Span]]

_PHASES: dict[str, Kind] = {UPDATE: "update", COMPUTE: "compute"}


def lanes(file: Path) -> dict[str, Lane]:
    """Return the host's lane under the name "", then one for each stream. A damaged file gives none."""
    found: dict[str, Lane] = defaultdict(lambda: defaultdict(list))
    try:
        content = file.read_bytes()
        events = json.loads(gzip.decompress(content) if file.suffix == ".gz" else content)["traceEvents"]
        for event in events:
            if event.get("ph") == "X" and (kind := _kind(event)):
                stream = event.get("args", {}).get("stream", event.get("tid"))
                lane = f"stream {stream}" if event["cat"] in DEVICE_WORK else ""
                found[lane][kind].append((float(event["ts"]) / 1e6, float(event["dur"]) / 1e6))
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError):
        return {}
    if len(found) > 1:
        found[""].pop("read", None)  # With a device, the waits themselves are in the trace.
    return {name: dict(found[name]) for name in sorted(found, key=lambda name: (len(name), name))}


def _kind(event: dict[str, Any]) -> Kind | None:
    category, name = event.get("cat"), event.get("name", "")
    if category in DEVICE_WORK:
        return "collective" if "nccl" in name.lower() else "kernel"
    if category == "user_annotation":
        return "collective" if name.startswith(("gloo:", "nccl:")) else _PHASES.get(name)
    if category in DEVICE_CALLS:
        return "blocking" if "Synchronize" in name else None
    return "read" if name == "aten::item" else None
