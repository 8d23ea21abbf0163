"""Copies the source of a function or class, with all that it names, into text that stands alone."""

import ast
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from symtable import symtable
from typing import Any

_REPLACEMENTS = {"Unsupported": "NotImplementedError"}


class Inliner:
    """Collects statements from modules that are loaded already, each after the ones that it needs."""

    def __init__(self, version_of: Callable[[Any], Any] = lambda function: function) -> None:
        """`version_of` gives the function to copy in place of one that is named."""
        self._version_of = version_of
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._taken: set[tuple[str, str]] = set()

    def add(self, module: str, name: str) -> None:
        statement = _statements(module).get(name)
        if statement is None or (module, name) in self._taken:
            return
        self._taken.add((module, name))
        function = getattr(sys.modules[module], name) if isinstance(statement, ast.FunctionDef) else None
        if function and (version := self._version_of(function)) is not function:
            self.add(version.__module__, name)
        elif isinstance(statement, ast.ImportFrom) and statement.level:
            home = resolve_name(
                "." * statement.level + (statement.module or ""), sys.modules[module].__package__
            )
            self.add(home, statement.names[0].name)
            if statement.names[0].asname:
                self.definitions.append(f"{name} = {statement.names[0].name}")
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            self.imports.add(ast.unparse(statement))
        else:
            for needed in _global_names(statement):
                self.add(module, needed)
            self.definitions.append(ast.unparse(statement))

    def add_named_in(self, source: str, modules: list[str]) -> None:
        """Add each thing that `source` names and one of `modules` defines."""
        for name in _global_names(ast.parse(source)):
            for module in modules:
                if not isinstance(_statements(module).get(name), ast.Import | ast.ImportFrom):
                    self.add(module, name)


class _Stripper(ast.NodeTransformer):
    """Removes annotations, and replaces `mb.Unsupported` with a built-in exception."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [
            self._field(one) if isinstance(one, ast.AnnAssign) else self.visit(one) for one in node.body
        ]
        return node

    def _field(self, node: ast.AnnAssign) -> ast.stmt:
        """A dataclass needs an annotation for each field."""
        return ast.AnnAssign(node.target, ast.Name("object", ast.Load()), node.value, 1)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return ast.Assign([node.target], self.visit(node.value), lineno=node.lineno)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == "mb" and node.attr in _REPLACEMENTS:
            return ast.Name(_REPLACEMENTS[node.attr], ast.Load())
        return self.generic_visit(node)


@cache
def _statements(module: str) -> dict[str, ast.stmt]:
    """Map each of a module's names to the statement that binds it."""
    bound: dict[str, ast.stmt] = {}
    for statement in _Stripper().visit(ast.parse(Path(sys.modules[module].__file__ or "").read_bytes())).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            # At the top of a module that is inlined, any other decorator only registers.
            statement.decorator_list = [
                one for one in statement.decorator_list if "dataclass" in ast.unparse(one)
            ]
            bound[statement.name] = statement
        elif isinstance(statement, ast.Assign):
            bound |= {target.id: statement for target in statement.targets if isinstance(target, ast.Name)}
        elif isinstance(statement, ast.Import):
            bound |= {
                (one.asname or one.name).partition(".")[0]: ast.Import([one]) for one in statement.names
            }
        elif isinstance(statement, ast.ImportFrom):
            for one in statement.names:
                bound[one.asname or one.name] = ast.ImportFrom(statement.module, [one], statement.level)
    return bound


def _global_names(tree: ast.AST) -> list[str]:
    """List the global names that `tree` reads, so that a local variable pulls in no function of its name."""
    tables, names = [symtable(ast.unparse(tree), "<inlined>", "exec")], []
    for table in tables:
        tables += table.get_children()
        names += [one.get_name() for one in table.get_symbols() if one.is_global() and one.is_referenced()]
    return names
