"""Writes a failing program as the body of a reproducer's `play()`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...inputs.batch import Rows, fewest_batches
from ..input_modes import UNCHECKED
from ..outcome import Outcome
from ..program import Apply, Build, Compute, ComputeScope, Program, Reset, Update
from .literals import BatchWriter, expression

_CHECKS = {"input": "InputCheck", "graph": "GraphCheck", "alias": "ResultCheck", "settings": "SettingsCheck"}


def statements(outcome: Outcome, batches: BatchWriter) -> Iterator[str]:
    """Yield the lines, indented as they nest. They check only for the kind of fault that was found."""
    program, kind = outcome.program, outcome.kind
    scopes = {scope.position: scope for scope in program.scopes()}
    params: dict[str, object] = {}
    watched = partial(_watched, kind)
    if kind in _CHECKS:
        yield f"checker = {_CHECKS[kind]}()"
    for position, step in enumerate(program.steps):
        metric = _name(step.instance)
        match step:
            case Build():
                params = dict(step.params)
                yield from _build(metric, step, watched("create", "the constructor"))
            case Update():
                checked = kind in ("input", "graph", "settings")
                yield from _update(metric, step, program, batches, checked=checked)
            case Reset():
                yield f"{watched(f'{metric}.reset', 'reset()')}()"
            case Apply():
                yield f"{_name(step.into)} = {step.operation}({metric}, lambda: create(device, {params!r}))"
            case Compute() if (
                program.setting == "rebatched" and program.world_size == 1 and kind == "one-process"
            ):
                yield from _against_joined(step, scopes[position], program, batches)
            case Compute():
                if kind == "graph":
                    yield "yield checker.fault()"
                result = "value" if step.of_batch else f"{watched(f'{metric}.compute', 'compute()')}()"
                result = f"checker.keep({result})" if kind == "alias" else result
                yield from _compute(result, step, scopes[position], batches)
    yield from _last_checks(kind, any(scope.build.groups for scope in scopes.values()))


def _watched(kind: str, function: str, name: str) -> str:
    return f"checker.around({function}, {name!r})" if kind == "settings" else function


def _last_checks(kind: str, subgroups: bool) -> Iterator[str]:
    if kind in ("input", "alias", "settings"):
        yield "yield checker.fault()"
    if kind == "unfinished":
        yield "yield unfinished_collective(device)"
        if subgroups:
            yield "yield group and unfinished_collective(device, group)"


def _name(instance: int) -> str:
    return f"metric_{instance + 1}" if instance else "metric"


def _build(metric: str, step: Build, create: str = "create") -> Iterator[str]:
    if step.groups:
        yield f"group = own_group({', '.join(str(list(ranks)) for ranks in step.groups)})"
        yield f"{metric} = group and {create}(device, {dict(step.params)!r}, group)"
    else:
        yield f"{metric} = {create}(device, {dict(step.params)!r})"
    for fault in step.remedies:
        yield f"{fault.apply.__name__}({metric})  # Avoids a fault that is not yours: {fault.name}."
    yield "yield None"


def _update(
    metric: str, step: Update, program: Program, batches: BatchWriter, *, checked: bool
) -> Iterator[str]:
    heads = [f"if rank == {step.rank}:"] if program.world_size > 1 else []
    dataset, checked = step.rows.dataset, checked and step.mode not in UNCHECKED
    direct = step.mode == "as_given" and not checked and step.times == 1
    update = f"forward_of({metric})" if step.forward else f"{metric}.update"
    update = (
        f"by_keyword({update}, {list(dataset)!r})" if isinstance(dataset, dict) and not direct else update
    )
    update = f"checker.around({update})" if checked else update
    call = f"{update}(" if step.mode == "as_given" else f"{step.mode}({update}, "
    call = f"value = {call}" if step.forward and not step.raises else call
    indent, given = "    " * len(heads), batches.arguments(step, keywords=direct)
    yield from heads
    if step.times == 1:
        yield f"{indent}{call}{given})"
    else:
        yield f"{indent}batch = [{given}]"
        yield f"{indent}for _ in in_steps(range({step.times})):"
        yield f"{indent}    {call}*batch)"


def _against_joined(
    step: Compute, scope: ComputeScope, program: Program, batches: BatchWriter
) -> Iterator[str]:
    """Compare with a second instance that gets the rows in fewer batches, since a fix changes both values."""
    yield from _build("joined", scope.build)
    for batch in fewest_batches([update.rows.expand() for update in scope.updates]):
        yield from _update("joined", Update(0, Rows.of(batch), dtype=None), program, batches, checked=False)
    assert step.expected[0] is not None
    rule = expression(replace(step.expected[0], value=None), batches.classes)
    yield f"rule = {rule}"
    yield "yield mismatch(metric.compute(), with_value(rule, joined.compute()))"


def _compute(result: str, step: Compute, scope: ComputeScope, batches: BatchWriter) -> Iterator[str]:
    apart = bool(scope.build.groups) or len(scope.groups) > 1
    for index, group in enumerate(scope.groups):
        fault = f"mismatch({result}, {expression(step.expected[group[0]], batches.classes)})"
        line = (
            f"yield {fault} if is_readable(value_of(value)) else None" if step.of_batch else f"yield {fault}"
        )
        if apart:
            yield f"{'elif' if index else 'if'} rank in {list(group)}:"
        yield f"    {line}" if apart else line
    if None in step.expected:
        yield from ("else:", "    yield None")
