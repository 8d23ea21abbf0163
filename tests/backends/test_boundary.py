"""Reads the source, to hold that only the back ends ask for a device or a transport by name."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

HARNESS = Path(__file__).parents[2] / "harness"

EMBEDDED = dict.fromkeys(
    (
        "backends/xla_ranks.py",
        "verification/input_modes.py",
        "verification/side_effects.py",
        "verification/reproducers/runtime.py",
    ),
    "reproducers embed its functions, and can import nothing of metricbench",
)
STORED = {
    ("_released/runs.py", "cuda"): "the device of a case in run.json",
    ("libraries/ignite.py", "xla"): "the name of the process group in which ignite cannot merge",
    ("analysis/comparability.py", "cuda"): "a key of the versions in run.json",
    ("analysis/comparability.py", "nccl"): "a key of the versions in run.json",
    ("report/figures/timeline.py", "nccl"): "in the names of kernels in stored traces",
    ("report/figures/timeline.py", "nccl:"): "starts the names of events in stored traces",
    ("report/figures/timeline.py", "gloo:"): "starts the names of events in stored traces",
    ("verification/outcome.py", "nccl"): "the cause that a stored verdict gives for a refused collective",
    ("verification/under_nccl.py", "nccl"): "the cause that a stored verdict gives for a refused collective",
}

_NAME = re.compile(r"(cuda|nccl|gloo|xla)(:\w*)?|(GLOO|NCCL|CUDA)_[A-Z_]+|NCCL|GLOO")
_ATTRIBUTE = re.compile(r"(is_)?(cuda|nccl|gloo|xla)(_available)?|NCCL|GLOO")


def asked_for(source):
    """Yield the line and word of each string, attribute or import that names CUDA, NCCL, gloo or XLA,
    and of each comparison with the CUDA back end."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and _NAME.fullmatch(node.value):
            yield node.lineno, node.value
        elif isinstance(node, ast.Attribute) and _ATTRIBUTE.fullmatch(node.attr):
            yield node.lineno, f".{node.attr}"
        elif isinstance(node, ast.Compare):
            sides = [ast.unparse(side) for side in (node.left, *node.comparators)]
            yield from ((node.lineno, side) for side in sides if side in ("CUDA", "CUDA.device"))
        yield from (
            (node.lineno, name) for name in imported(node) if re.match(r"torch.*\.(cuda|nccl)\b", name)
        )


def private_torch(source):
    """Yield the line and name of each import or attribute of torch that has a private part."""
    for node in ast.walk(ast.parse(source)):
        for name in [ast.unparse(node)] if isinstance(node, ast.Attribute) else imported(node):
            if re.fullmatch(r"(torch|Tensor|dist|c10d)(\.\w+)*\._[a-zA-Z][\w.]*", name):
                yield node.lineno, name


def imported(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{'.' * node.level}{node.module}.{one.name}" for one in node.names]
    return [one.name for one in node.names] if isinstance(node, ast.Import) else []


def found(search, *, outside):
    files = {file.relative_to(HARNESS).as_posix(): file for file in HARNESS.rglob("*.py")}
    return [
        (name, line, word)
        for name, file in files.items()
        if not name.startswith(outside) and name not in EMBEDDED
        for line, word in search(file.read_text("utf-8"))
    ]


def test_no_code_outside_the_back_ends_asks_for_cuda_nccl_gloo_or_xla():
    uses = found(asked_for, outside="backends/")
    assert [(name, line, word) for name, line, word in uses if (name, word) not in STORED] == []
    assert {(name, word) for name, _, word in uses} == set(STORED), "an exemption is no longer needed"


def test_private_torch_api_is_imported_in_one_place():
    # A fake tensor must answer one private operator, which it is called with and does not call.
    answered = "torch.ops.aten._has_compatible_shallow_copy_type"
    assert [one for one in found(private_torch, outside="torch_internals.py") if answered not in one[2]] == []


@pytest.mark.parametrize(
    ("search", "source", "caught"),
    [
        (asked_for, 'if device.type == "cuda": pass', True),
        (asked_for, "x.is_cuda", True),
        (asked_for, "x.is_xla", True),
        (asked_for, "torch.cuda.synchronize()", True),
        (asked_for, "from torch.cuda import Event", True),
        (asked_for, 'dist.new_group(backend="gloo")', True),
        (asked_for, "backend is CUDA", True),
        (asked_for, '"""NCCL refuses what gloo takes."""', False),
        (private_torch, "from torch.utils._pytree import tree_map", True),
        (private_torch, "torch._C.DispatchKey", True),
        (private_torch, "torch.__version__", False),
    ],
)
def test_the_search_finds_code_and_passes_over_prose(search, source, caught):
    assert bool(list(search(source))) == caught


def test_the_back_ends_import_without_torch():
    code = (
        "import sys; sys.modules['torch'] = None; from metricbench.backends import DEVICES; print(*DEVICES)"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split() == [
        "cpu",
        "cuda",
        "xla",
    ]
