import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for file in (*ROOT.glob("harness/**/*.py"), *ROOT.glob("impls/**/*.py")):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(str(file.relative_to(ROOT)))
    assert len(files) > 100
    assert {name: found for name, found in files.items() if len(found) > 1} == {}
