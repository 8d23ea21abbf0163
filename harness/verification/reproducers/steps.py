"""Writes a failing program as the body of a reproducer's `play()`."""

from collections.abc import Iterator

from ...inputs.batch import Rows, fewest_batches
from ..outcome import Outcome
from ..program import Build, Compute, ComputeScope, Program, Reset, Update
from .literals import BatchWriter, check, check_against

_CHECKS = {"input": "InputCheck", "graph": "GraphCheck", "alias": "ResultCheck"}


def statements(outcome: Outcome, batches: BatchWriter) -> Iterator[str]:
    """Yield the lines, indented as they nest. They check only for the kind of fault that was found."""
    program, kind = outcome.program, outcome.kind
    scopes = {scope.position: scope for scope in program.scopes()}
    if kind in _CHECKS:
        yield f"checker = {_CHECKS[kind]}()"
    for position, step in enumerate(program.steps):
        metric = f"metric_{step.instance + 1}" if step.instance else "metric"
        match step:
            case Build():
                yield from _build(metric, step)
            case Update():
                yield from _update(metric, step, program, batches, checked=kind in ("input", "graph"))
            case Reset():
                yield f"{metric}.reset()"
            case Compute() if program.rebatched and program.world_size == 1 and kind == "one-process":
                yield from _against_joined(step, scopes[position], program, batches)
            case Compute():
                if kind == "graph":
                    yield "yield checker.fault()"
                result = f"checker.keep({metric}.compute())" if kind == "alias" else f"{metric}.compute()"
                yield from _compute(result, step, scopes[position], program.own)
    if kind in ("input", "alias"):
        yield "yield checker.fault()"
    if kind == "unfinished":
        yield "yield unfinished_collective(device)"
        if any(scope.build.groups for scope in scopes.values()):
            yield "yield group and unfinished_collective(device, group)"


def _build(metric: str, step: Build) -> Iterator[str]:
    if step.groups:
        yield f"group = own_group({', '.join(str(list(ranks)) for ranks in step.groups)})"
        yield f"{metric} = group and create(device, {dict(step.params)!r}, group)"
    else:
        yield f"{metric} = create(device, {dict(step.params)!r})"
    yield "yield None"


def _update(
    metric: str, step: Update, program: Program, batches: BatchWriter, *, checked: bool
) -> Iterator[str]:
    heads = [f"if rank == {step.rank}:"] if program.world_size > 1 else []
    dataset, checked = step.rows.dataset, checked and step.mode != "reused"
    direct = step.mode == "plain" and not checked and step.times == 1
    update = f"{metric}.update"
    update = (
        f"by_keyword({update}, {list(dataset)!r})" if isinstance(dataset, dict) and not direct else update
    )
    update = f"checker.around({update})" if checked else update
    call = f"{update}(" if step.mode == "plain" else f"{step.mode}({update}, "
    indent, given = "    " * len(heads), batches.arguments(step, keywords=direct)
    yield from heads
    if step.times == 1:
        yield f"{indent}{call}{given})"
    else:
        yield f"{indent}batch = [{given}]"
        yield f"{indent}for _ in range({step.times}):"
        yield f"{indent}    {call}*batch)"


def _against_joined(
    step: Compute, scope: ComputeScope, program: Program, batches: BatchWriter
) -> Iterator[str]:
    """Compare with a second instance that gets the rows in fewer batches, since a fix changes both values."""
    yield from _build("joined", scope.build)
    for batch in fewest_batches([update.rows.expand() for update in scope.updates]):
        yield from _update("joined", Update(0, Rows.of(batch), dtype=None), program, batches, checked=False)
    assert step.expected[0] is not None
    yield "expected = numbers_of(joined.compute())"
    yield f"yield {check_against('numbers_of(metric.compute())', 'expected', step.expected[0])}"


def _compute(result: str, step: Compute, scope: ComputeScope, own: bool) -> Iterator[str]:
    for index, group in enumerate(scope.groups):
        expectation, rows = step.expected[group[0]], None if own else scope.rows(group)
        assert expectation is not None
        nested = own or (isinstance(expectation.value, dict) and 0 in expectation.value)
        value = f"numbers_of({result})" if nested else result
        if scope.build.groups:
            yield f"{'elif' if index else 'if'} rank in {list(group)}:"
        yield f"{'    ' * bool(scope.build.groups)}yield {check(value, expectation, rows)}"
    if None in step.expected:
        yield from ("else:", "    yield None")
