"""Applies the flags to a config, and remembers where each value came from for error messages."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from ..errors import UsageError, suggest
from ..inputs import INPUT_KINDS
from ..store import MetricSpec
from ..store.manifest import FOLDER_PLUGIN
from . import files
from .problems import key_path, validate
from .schema import Config, Study

T = TypeVar("T")

FLAGS = {
    "plugins": "--plugin",
    "metrics": "--metric",
    "impls": "--impl",
    "world_sizes": "--world-size",
    "workloads": "--workload",
    "total_rows": "--total-rows",
    "scenarios": "--scenario",
    "predictions": "--predictions",
    "columns": "--column",
    "device": "--device",
    "backend": "--backend",
}
_OVERRIDE_OF_AXIS = {"world_size": "world_sizes", "workload": "workloads"}


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """The values of the flags. `plugins` and `columns` add to the config's, and the others replace them."""

    plugins: Sequence[str | os.PathLike[str]] = ()
    metrics: Sequence[str | dict[str, Any]] = ()
    impls: Sequence[str] = ()
    world_sizes: Sequence[int | str] = ()
    workloads: Sequence[str] = ()
    total_rows: Sequence[int | float | str] = ()
    scenarios: Sequence[str] = ()
    predictions: str | os.PathLike[str] | None = None
    columns: Mapping[str, str] | None = None
    device: str | None = None
    backend: str | None = None

    def flags(self) -> list[str]:
        words = []
        for name, flag in FLAGS.items():
            given = getattr(self, name)
            if isinstance(given, Mapping):
                given = [f"{key}={column}" for key, column in given.items()]
            if given is None:
                continue
            for value in given if isinstance(given, list | tuple) else [given]:
                words += [flag, str(value["name"] if isinstance(value, dict) else value)]
        return words


@dataclass(frozen=True)
class Request:
    config: Config
    """The config with the flags applied, each study's inherited keys filled in, and all paths absolute."""
    name: str
    path: Path | None
    given: str | None
    """The path or name that the user gave for the config, if any."""
    overrides: Overrides
    written: Config
    """The config as its file has it, without the flags."""

    def place(self, *location: str | int, study: int | None = None) -> str:
        """Say where a value was set, for an error message: the flag, or else the file and the key."""
        keys = [part for part in location if isinstance(part, str)]
        name = _OVERRIDE_OF_AXIS.get(keys[-1], keys[-1])
        if name in FLAGS and name != "plugins" and getattr(self.overrides, name):
            return FLAGS[name]
        if study is not None and self.written.study and _is_set(self.written.study[study], keys):
            location = ("study", study, *location)
        return f"{self.given or self.name}: {key_path(location)}"

    def with_config(self, **changes: object) -> Self:
        """Return a copy in which these top-level keys of `config` are replaced, without validation."""
        return replace(self, config=self.config.model_copy(update=changes))


def read(
    config: str | os.PathLike[str] | None,
    overrides: Overrides | None = None,
    *,
    fallback: str | None = "default",
) -> Request:
    """Read `config` and apply the flags. None reads the shipped config `fallback`, or else the defaults."""
    overrides = overrides or Overrides()
    if not isinstance(config, str | os.PathLike | None):
        kind = type(config).__name__
        raise UsageError(f"config must be a TOML file or a shipped config's name, not a {kind}.")
    given = None if config is None else os.fspath(config)
    path = files.shipped().get(fallback or "") if given is None else files.locate(given)
    content = files.parse(path) if path else {}
    written = validate(content, lambda location: f"{path}: {key_path(location)}".removesuffix(": "))
    flags = _validate_flags(overrides)
    _check_inputs(flags.columns, FLAGS["columns"])
    for table in (written, *written.study):
        _check_inputs(table.columns, f"{path}: columns")
    folder = path.resolve().parent if path else Path.cwd()
    studies = [_resolve_predictions(study, folder) for study in written.studies()]
    if given is None and (flags.plugins or flags.metrics or flags.impls):
        # Someone who asks about their own code does not want the default's long study of a GPU as well.
        studies = [study.model_copy(update={"metrics": []}) if study.only_on else study for study in studies]
    plugins = [*(folder / file.expanduser() for file in written.plugins), *flags.plugins]
    changes = {
        "plugins": list(dict.fromkeys(map(_plugin_file, plugins))),
        "device": flags.device if overrides.device else written.device,
        "backend": flags.backend if overrides.backend else written.backend,
        "verify": written.verify.overridden_by(flags.verify),
        "study": _override(studies, flags),
    }
    name = path.stem if path else "verify"
    return Request(written.model_copy(update=changes), name, path, given, overrides, written)


def parse_columns(words: Sequence[str]) -> dict[str, str]:
    """Read the values of `--column`, such as `preds=probability`."""
    columns: dict[str, str] = {}
    for word in words:
        key, equals, name = word.partition("=")
        if not equals:
            raise UsageError(f'--column: "{word}" must be INPUT=NAME, as in preds={word} or target={word}.')
        if key in columns:
            raise UsageError(f"--column: {key} is given twice. Keep one.")
        columns[key] = name
    return columns


def _check_inputs(columns: Mapping[str, str], place: str) -> None:
    inputs = {column for kind in INPUT_KINDS.values() for column in kind.columns}
    if unknown := [key for key in columns if key not in inputs]:
        raise UsageError(f'{place}: no input "{unknown[0]}". {suggest(unknown[0], inputs)}')


def _plugin_file(given: Path) -> Path:
    path = given.expanduser().resolve()
    return path / FOLDER_PLUGIN if (path / FOLDER_PLUGIN).is_file() else path


def _validate_flags(overrides: Overrides) -> Config:
    """Validate the flags by turning them into a config of their own."""

    def present(**values: Any) -> dict[str, Any]:
        return {key: value for key, value in values.items() if value}

    def flag(location: Sequence[str | int]) -> str:
        return next(
            FLAGS[name] for part in location if (name := _OVERRIDE_OF_AXIS.get(str(part), str(part))) in FLAGS
        )

    workloads = overrides.workloads or (["predictions"] if overrides.predictions else [])
    content = present(
        plugins=overrides.plugins,
        metrics=overrides.metrics,
        impls=overrides.impls,
        predictions=overrides.predictions,
        columns=overrides.columns,
        device=overrides.device,
        backend=overrides.backend,
        axes=present(world_size=overrides.world_sizes, workload=workloads, total_rows=overrides.total_rows),
        verify=present(world_size=overrides.world_sizes, scenarios=overrides.scenarios),
    )
    return validate(content, flag)


def _resolve_predictions(study: Study, folder: Path) -> Study:
    if study.predictions is None:
        return study
    return study.model_copy(update={"predictions": (folder / study.predictions.expanduser()).resolve()})


def _override(studies: list[Study], flags: Config) -> list[Study]:
    axes = flags.axes.model_dump(exclude_unset=True)
    workloads = _assign_to_studies(axes.get("workload"), [one.axes.workload for one in studies], _same_name)
    metrics = _assign_to_studies(flags.metrics, [study.metrics for study in studies], _same_metric)
    common = flags.model_dump(include={"impls", "predictions"}, exclude_unset=True)
    changed = []
    for study, its_workloads, its_metrics in zip(studies, workloads, metrics, strict=True):
        its_axes = study.axes.model_copy(update=axes | {"workload": its_workloads})
        changes = common | {
            "axes": its_axes,
            "metrics": its_metrics,
            "columns": study.columns | flags.columns,
        }
        changed.append(_resolve_predictions(study.model_copy(update=changes), Path.cwd()))
    return changed


def _assign_to_studies(
    wanted: list[T] | None, lists: Sequence[list[T] | None], matches: Callable[[T, T], bool]
) -> list[list[T] | None]:
    """Return each study's list of metrics or workloads once a flag has asked for the values `wanted`.

    A value that some studies list goes to those alone, in their own form. Any other value goes to all.
    """
    if wanted is None:
        return list(lists)
    shared: list[list[T] | None] = []
    for listed in lists:
        picked = []
        for value in wanted:
            named = listed is not None and any(
                matches(value, item) for other in lists for item in other or ()
            )
            picked += [item for item in listed or () if matches(value, item)] if named else [value]
        shared.append([] if listed == [] else picked)
    return shared


def _same_name(wanted: str, listed: str) -> bool:
    return wanted.lower() == listed.lower()


def _same_metric(wanted: MetricSpec, listed: MetricSpec) -> bool:
    return not wanted.params and wanted.name.lower() in (listed.name.lower(), listed.label.lower())


def _is_set(table: Any, keys: Sequence[str]) -> bool:
    for key in keys:
        if key not in table.model_fields_set:
            return False
        table = getattr(table, key)
    return True
