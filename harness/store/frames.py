"""Convert records to pandas frames, with the case's axes in each row. Empty frames keep their columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from .case import AXES, Case
from .cost import MetricCost
from .profile import Profile
from .timings import Timings
from .verdict import Verdict

_KEYS = ("metric", "impl", "sync", "contender", "role", "case", "study", "device", *AXES)
_SAMPLE = ("launch", "round", "position", "phase", "seconds", "device_seconds", "updates", "input_bytes")
_COUNTS = (
    "batch_size",
    "total_rows",
    "num_classes",
    "batches",
    "distinct_batches",
    "first_rank",
    "repeated_rows",
    "compute",
    "input_bytes",
)


def verdicts(records: Sequence[Verdict], cases: Mapping[str, Case]) -> pd.DataFrame:
    rows = [{**(cases[record.case].axes if record.case else {}), **record.model_dump()} for record in records]
    return _frame(rows, (*Verdict.model_fields, *AXES))


def samples(records: Sequence[Timings], cases: Mapping[str, Case]) -> pd.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for record in records:
        keys = _keys(cases[record.case], record.contender)
        start = tuple(keys[name] for name in _KEYS)
        rows += [(*start, *sample) for sample in _samples(record)]
    return _frame(rows, (*_KEYS, *_SAMPLE)).astype({"seconds": float, "device_seconds": float})


def profiles(records: Sequence[Profile], cases: Mapping[str, Case]) -> pd.DataFrame:
    rows = [{**_keys(cases[record.case], record.contender), **record.model_dump()} for record in records]
    return _frame(rows, (*_KEYS, *Profile.model_fields))


def costs(records: Sequence[MetricCost]) -> pd.DataFrame:
    return _frame([record.model_dump() for record in records], tuple(MetricCost.model_fields))


def _keys(case: Case, label: str) -> dict[str, Any]:
    contender = next(contender for contender in case.contenders if contender.label == label)
    return {
        "metric": case.metric.label,
        "impl": contender.impl,
        "sync": contender.sync,
        "contender": label,
        "role": contender.role,
        "case": case.id,
        "study": case.study,
        "device": case.device,
        **case.axes,
    }


def _samples(record: Timings) -> Iterator[tuple[Any, ...]]:
    wall = _phases(record.update, record.compute)
    device = _phases(record.device_update, record.device_compute)
    for index, position in enumerate(record.positions):
        for phase, seconds in wall.items():
            on_device = device[phase][index] if device.get(phase) else None
            timed = (phase, seconds[index], on_device)
            yield (record.launch, index, position, *timed, record.updates, record.input_bytes)


def _phases(update: list[float], compute: list[float]) -> dict[str, list[float]]:
    if not compute:
        return {"update": update, "total": update}
    total = [first + second for first, second in zip(update, compute, strict=True)]
    return {"update": update, "compute": compute, "total": total}


def _frame(rows: Sequence[Any], columns: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(list(rows), columns=list(dict.fromkeys(columns)))
    # Without this, one missing value would turn a column of counts into floats.
    return frame.astype({name: "Int64" for name in _COUNTS if name in frame})
