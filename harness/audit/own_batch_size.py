"""Reads from a script's source whether it computes with a batch size of its own.

    total += loss.item() * args.batch_size

A rerun gives the loader other batches, and cannot change `args.batch_size`. A number that is right as given
then moves. What is found here never makes a finding: it only keeps the rerun from blaming such a number.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from math import inf
from pathlib import Path

from .events import Stack

_USUAL_NAME = re.compile(r"(?i:\w*batch_?(size|sz)\w*|bs|bsz)|BATCH")
_MAKES_BATCHES = re.compile(r"loader|sampler|arguments", re.IGNORECASE)
_SHOWS_PROGRESS = re.compile(r"print|format|info|debug|write|set_description|set_postfix|add_scalar")
_MEASURES = re.compile(r"\blen\(|\.size\(|\.shape\b|\.numel\(")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ARITHMETIC = (ast.BinOp, ast.AugAssign, ast.Compare)


@dataclass
class BatchSizeUses:
    """Each field has a file and line at which the script uses its batch size in that way, or is empty."""

    to_find_rows: str = ""
    """As in `labels[step * size :]` or `rows % size`, which is right for a short last batch too."""
    near_loop: str = ""
    """Any arithmetic between the loop's first line and the report, in its function or a calling one."""
    anywhere: str = ""
    """Any arithmetic in those files, or any mention within the loop."""


def find_uses(size: int, loader: Stack, loop: Stack, report: Stack) -> BatchSizeUses:
    """The stacks say where the DataLoader was made, where it was read, and where the number was reported."""
    given = [one for file, line in loader for one in _Source.of(file).sizes_given_at(line)]
    names = {name for one in given if (name := _name_of(one))}
    literal = None if names else size
    uses = BatchSizeUses()
    for file, line in loop:
        source = _Source.of(file)
        function = source.function_at(line)
        ends = (
            at for other, at in report if other == file and at >= line and source.function_at(at) is function
        )
        end = next(map(source.end_of_statement, ends), inf)
        for node in source.mentions(names, literal):
            place = f"{Path(file).name}:{node.lineno}"
            is_arithmetic = isinstance(source.parents[node], _ARITHMETIC)
            is_near = line <= node.lineno <= end and source.function_of(node) is function
            loops = [
                one for one in source.ancestors(node) if isinstance(one, ast.For) and _spans(one.iter, line)
            ]
            if is_near and source.finds_rows(node, loops):
                uses.to_find_rows = uses.to_find_rows or place
            if is_near and is_arithmetic:
                uses.near_loop = uses.near_loop or place
            if is_arithmetic or loops:
                uses.anywhere = uses.anywhere or place
    return uses


class _Source:
    def __init__(self, tree: ast.Module) -> None:
        self._tree, self._nodes = tree, list(ast.walk(tree))
        self.parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}

    @staticmethod
    @cache
    def of(file: str) -> "_Source":
        with suppress(OSError, SyntaxError, ValueError):
            return _Source(ast.parse(Path(file).read_bytes()))
        return _Source(ast.parse(""))

    def sizes_given_at(self, line: int) -> Iterator[ast.expr]:
        """Yield what the calls on this line give as a batch size."""
        for call in (one for one in self._nodes if isinstance(one, ast.Call) and _spans(one, line)):
            yield from (one.value for one in call.keywords if _USUAL_NAME.fullmatch(one.arg or ""))
            if _name_of(call.func).endswith("DataLoader"):
                yield from call.args[1:2]

    def mentions(self, names: set[str], literal: int | None) -> Iterator[ast.expr]:
        """Yield each reading of the batch size, but for those that make a loader or another batch size."""

        def is_size(node: ast.AST) -> bool:
            return (name := _name_of(node)) in names or bool(_USUAL_NAME.fullmatch(name))

        def sets_up(node: ast.AST) -> bool:
            if isinstance(node, ast.Assign):
                return any(map(is_size, node.targets))
            return isinstance(node, ast.Call) and bool(_MAKES_BATCHES.search(_name_of(node.func)))

        for node in (one for one in self._nodes if isinstance(one, ast.expr)):
            is_read = is_size(node) and isinstance(getattr(node, "ctx", None), ast.Load)
            is_literal = isinstance(node, ast.Constant) and type(node.value) is int and node.value == literal
            is_own = (is_read and not self._follows_batches(node)) or is_literal
            if is_own and not any(map(sets_up, self.ancestors(node))):
                yield node

    def finds_rows(self, size: ast.expr, loops: list[ast.For]) -> bool:
        """Tell whether this use works out where a batch begins, or how long the last one is."""
        if any(map(_shows_progress, self.ancestors(size))):
            return False
        counters = {_name_of(one.target.elts[0]) for one in loops if _is_enumerated(one)}  # type: ignore[attr-defined]
        match self.parents[size]:
            case ast.BinOp(op=ast.Mod(), right=right) as remainder:
                return right is size and not isinstance(self.parents[remainder], ast.Compare)
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                other = right if left is size else left
                all_but_last = isinstance(other, ast.BinOp) and ast.unparse(other).endswith(" - 1")
                return all_but_last or any(_name_of(one) in counters for one in ast.walk(other))
            case ast.BinOp(op=ast.Add()) as end:
                return isinstance(self.parents[end], ast.Slice)
            case ast.AugAssign(target=start):
                slices = (one for loop in loops for one in ast.walk(loop) if isinstance(one, ast.Slice))
                return any(one.lower and _name_of(one.lower) == _name_of(start) for one in slices)
            case ast.Call(func=function):
                return _name_of(function) == "min"
        return False

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def function_of(self, node: ast.AST) -> ast.AST:
        return next((one for one in self.ancestors(node) if isinstance(one, _FUNCTIONS)), self._tree)

    def function_at(self, line: int) -> ast.AST:
        around = (one for one in reversed(self._nodes) if isinstance(one, _FUNCTIONS) and _spans(one, line))
        return next(around, self._tree)

    def end_of_statement(self, line: int) -> int:
        around = (one for one in reversed(self._nodes) if isinstance(one, ast.stmt) and _spans(one, line))
        return next((one.end_lineno or line for one in around), line)

    def _follows_batches(self, size: ast.expr) -> bool:
        """Tell whether this size changes with the batches, as `loader.batch_size` and `len(labels)` do."""
        if isinstance(size, ast.Attribute):
            return "loader" in _name_of(size.value).lower()
        assignments = (one for one in ast.walk(self.function_of(size)) if isinstance(one, ast.Assign))
        return any(
            _MEASURES.search(ast.unparse(one.value))
            for one in assignments
            if any(_name_of(target) == _name_of(size) for whole in one.targets for target in ast.walk(whole))
        )


def _name_of(node: ast.AST) -> str:
    """Return the last name in `size`, `args.size` or `config["size"]`, or else ""."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
            return name
    return ""


def _spans(node: ast.expr | ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _is_enumerated(loop: ast.For) -> bool:
    return isinstance(loop.target, ast.Tuple) and "enumerate(" in ast.unparse(loop.iter)


def _shows_progress(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_SHOWS_PROGRESS.fullmatch(_name_of(node.func)))
