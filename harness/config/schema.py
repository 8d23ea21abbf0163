"""The keys of a config, their types and their defaults."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    TypeAdapter,
    model_validator,
)

from ..backends import DEVICES, FRAMEWORKS
from ..store import MetricSpec
from .limits import MOST_LAUNCHES, MOST_RANKS, MOST_ROWS

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _metric(value: Any) -> Any:
    """Read `"f1"` or `{ name = "f1", label = "f1-micro", average = "micro" }` as a `MetricSpec`."""
    if isinstance(value, str):
        value = {"name": value}
    if not isinstance(value, dict):
        return value
    params = dict(value)
    if "name" not in params:
        raise ValueError('a metric needs a name, as in { name = "f1", average = "micro" }')
    name = params.pop("name")
    return {"name": name, "label": params.pop("label", name), "params": params}


_RANKS: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(strict=True, ge=1, le=MOST_RANKS)])


def _world_size(value: Any) -> int | Literal["all"]:
    if isinstance(value, str) and _lowered(value) != "all":
        raise ValueError(f'must be a whole number or "all", not {value!r:.80}')
    return "all" if isinstance(value, str) else _RANKS.validate_python(value)


def _whole_number(value: Any) -> Any:
    """Read `1e6`, or a flag's text such as `1_000_000`, as an integer. Leave anything else to be refused."""
    number = value
    if isinstance(value, str):
        with suppress(ValueError):
            number = float(value)
    return int(number) if isinstance(number, float) and number.is_integer() else value


def _shape(value: Any) -> str:
    """Read `512`, `[512, 1024]` or `"512x1024"` in the last of these forms."""
    text = "x".join(map(repr, value)) if isinstance(value, list | tuple) else str(value)
    text = re.sub(r"\s*[xX×]\s*", "x", text.strip())
    if not re.fullmatch(r"[1-9][0-9]{0,9}(x[1-9][0-9]{0,9}){0,3}", text):
        raise ValueError(f'must be one to four sizes joined by x, as in "512x1024", not {value!r:.80}')
    return text


def _shapes(value: Any) -> Any:
    """Refuse a list of numbers, which could be one shape or several."""
    if isinstance(value, list | tuple) and len(value) > 1 and all(isinstance(one, int) for one in value):
        one, several = "x".join(map(str, value)), ", ".join(f'"{size}"' for size in value)
        raise ValueError(f'is ambiguous. Write "{one}" for one shape, or [{several}] for several')
    return value


def _columns(value: Any) -> dict[str, str]:
    """Read a table that gives the name of a file's column for some of the inputs of `update()`."""
    if not isinstance(value, Mapping):
        raise ValueError(
            f'must give a name for each input, as in {{ preds = "probability" }}, not {value!r:.80}'
        )
    columns: dict[str, str] = {}
    for key, name in ((str(key).strip().lower(), name) for key, name in value.items()):
        if key in columns:
            raise ValueError(f"{key} is given twice. Keep one")
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"{key} must be a column's name, not {name!r:.80}")
        columns[key] = name.strip()
    return columns


OneOrMore = Annotated[list[T], BeforeValidator(_listed), Field(min_length=1)]
ZeroOrMore = Annotated[list[T], BeforeValidator(_listed)]
Count = Annotated[int, Field(strict=True, ge=1)]
WorldSize = Annotated[int | Literal["all"], PlainValidator(_world_size)]
"""`all` is one rank for each GPU, or 2 on a CPU."""
Seconds = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(strict=True, ge=0, lt=1)]
LowerCase = Annotated[str, BeforeValidator(_lowered)]
Dtype = Annotated[Literal["float32", "float64", "float16", "bfloat16", "uint8"], BeforeValidator(_lowered)]
if TYPE_CHECKING:
    Device = str
    NamedDevice = str
    Framework = str
else:
    Device = Annotated[Literal[("auto", *DEVICES)], BeforeValidator(_lowered)]
    NamedDevice = Annotated[Literal[DEVICES], BeforeValidator(_lowered)]
    Framework = Annotated[Literal[("auto", *FRAMEWORKS)], BeforeValidator(_lowered)]
Model = Literal["auto", "small", "resnet18", "gpt2"]
Metrics = OneOrMore[Annotated[MetricSpec, BeforeValidator(_metric)]]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _ignore_case(cls, given: Any) -> Any:
        """Normalise the keys, so that `World-Size` means `world_size`."""
        if not isinstance(given, dict):
            return given
        spelled: dict[str, str] = {}
        for key in given:
            usual = str(key).strip().lower().replace("-", "_")
            if usual in spelled:
                raise ValueError(f'"{spelled[usual]}" and "{key}" are the same key. Keep one')
            spelled[usual] = key
        return {usual: given[key] for usual, key in spelled.items()}

    def overridden_by(self, other: Self) -> Self:
        """Return a copy with the values of the keys that `other` sets explicitly."""
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})


class Axes(Table):
    workload: OneOrMore[str] = ["metric-only"]
    world_size: OneOrMore[WorldSize] = [1, 2]
    batch_size: OneOrMore[Count] = [512]
    total_rows: OneOrMore[Annotated[Count, Field(le=MOST_ROWS), BeforeValidator(_whole_number)]] | None = None
    """The rows of a round on all ranks together. None leaves the length of a round to `timing.batches`."""
    num_classes: OneOrMore[Annotated[int, Field(strict=True, ge=2)]] = [10]
    shape: Annotated[OneOrMore[Annotated[str, PlainValidator(_shape)]] | None, BeforeValidator(_shapes)] = (
        None
    )
    """The pixels or tokens in a row. None leaves each metric and workload its usual ones."""
    dtype: OneOrMore[Dtype] = ["float32"]
    sync: OneOrMore[LowerCase] | None = None
    """None leaves each implementation its own default."""
    threads: OneOrMore[Annotated[Count, Field(le=1024)]] = [1]
    model: OneOrMore[Annotated[Model, BeforeValidator(_lowered)]] = ["auto"]
    """`auto` is the workload's larger model on a GPU and `small` on a CPU."""
    autocast: OneOrMore[StrictBool] = [False]
    loader: OneOrMore[StrictBool] = [False]
    padding: OneOrMore[StrictBool] = [False]
    cold_cache: OneOrMore[StrictBool] = [False]
    forward: OneOrMore[StrictBool] = [False]


class Timing(Table):
    launches: Annotated[Count, Field(le=MOST_LAUNCHES)] | None = None
    """None means 5, and more for a case that is then undecided."""
    budget_seconds: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] | None = None
    """The time that each case may take for further launches. None means 20, or 0 if `launches` is set."""
    rounds: Annotated[Count, Field(le=100_000)] = 10
    batches: Count = 20
    distinct_batches: Count = 1
    min_effect: Fraction = 0.03

    def of_a_case(self) -> dict[str, Any]:
        """Return the values that a case stores, with the defaults filled in."""
        usual_budget = 0.0 if self.launches else 20.0
        return {
            "launches": self.launches or 5,
            "budget_seconds": usual_budget if self.budget_seconds is None else self.budget_seconds,
            **self.model_dump(include={"rounds", "min_effect"}),
        }


class Verify(Table):
    scenarios: ZeroOrMore[LowerCase] | None = None
    """Lists scenarios by name, or `quick` or `all`. None means `quick` for `run` and `all` for `verify`."""
    world_size: OneOrMore[WorldSize] | None = None
    """None means those of the timed cases for `run`. For `verify`: 1, 2, 3 and, in a few scenarios, 5."""
    shrink_seconds: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] = 5.0


class Profiling(Table):
    enabled: StrictBool = True
    traces: StrictBool = True
    impls: OneOrMore[str] | None = None
    """The implementations to profile, where that would take too long for all."""


class Gate(Table):
    threshold: Fraction = 0.05
    budget_seconds: Seconds = 120.0
    """Limits the time for the further launches that inconclusive cases get."""


class Selection(Table):
    """The keys that may be set both at the top level and in a `[[study]]`."""

    metrics: Metrics | None = None
    """None means the metrics that the plug-ins implement, or else accuracy and MSE."""
    impls: OneOrMore[str] | None = None
    baseline: str = "torchmetrics"
    predictions: Path | None = None
    columns: Annotated[dict[str, str], PlainValidator(_columns)] = {}
    """For an input such as `preds`, the column or array of `predictions` that holds it."""
    axes: Axes = Axes()
    timing: Timing = Timing()


class Study(Selection):
    name: str = ""
    only_on: NamedDevice | None = None


class Config(Selection):
    plugins: ZeroOrMore[Path] = []
    allow_failures: ZeroOrMore[str] = []
    device: Device = "auto"
    backend: Framework = "auto"
    """`auto` is the device's usual one."""
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**32)] = 0
    timeout: Seconds = 60.0
    """How long a rank may spend in one step before it counts as hanging."""
    verify: Verify = Verify()
    profile: Profiling = Profiling()
    gate: Gate = Gate()
    study: ZeroOrMore[Study] = []

    def studies(self) -> list[Study]:
        """Return each `[[study]]` with its unset keys taken from the top level, or else the top level."""
        inherited = Study().model_copy(update={name: getattr(self, name) for name in Selection.model_fields})
        studies = []
        for study in self.study or [Study()]:
            axes, timing = self.axes.overridden_by(study.axes), self.timing.overridden_by(study.timing)
            studies.append(inherited.overridden_by(study).model_copy(update={"axes": axes, "timing": timing}))
        return studies
