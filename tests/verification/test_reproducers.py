"""Reproducers are run, and must show the failure, and pass once it is mended."""

import ast
import re
import subprocess
import sys

import pytest

BARRED = "import sys; sys.modules['metricbench'] = None\n"


@pytest.fixture
def reproducer(verify):
    def reproducer(metric, impl, scenario, world_size, shrink=0):
        records = verify(metric, impl, [scenario], [world_size], shrink=shrink)
        return records.files[records.verdicts[0].reproducer].decode()

    return reproducer


def with_shipped_implementation(text):
    return re.sub(r"'[\w-]+'\), plugin='[^']*'", "'cpu-tensor')", text)


def packages(text):
    nodes = list(ast.walk(ast.parse(text)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def test_a_librarys_wrong_value_is_shrunk_and_shown_without_this_package(reproducer, tmp_path):
    text = reproducer("max_absolute_error", "ignite", "empty-rank", 3, shrink=600)
    assert packages(text) == {"numpy", "torch", "ignite"}
    assert "run(play, 2, 'cpu'" in text
    assert (
        len(re.findall(r"metric\.update\(torch\.tensor\(\[[\d.]+\]\), torch\.tensor\(\[[\d.]+\]\)\)", text))
        == 1
    )
    assert text.count("metric.update(") == 1

    (tmp_path / "reproducer.py").write_text(BARRED + text)
    ended = subprocess.run(
        [sys.executable, "-I", "reproducer.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert "rank 0: as expected" in ended.stdout
    assert re.search(r"rank 1: got 4\d{18}, expected \d", ended.stdout)


def test_a_librarys_hang_ends_with_the_stack(reproducer, run_script):
    text = reproducer("accuracy", "torchmetrics", "one-rank-updates", 2)
    assert packages(text) == {"numpy", "torch", "torchmetrics"}
    code, output = run_script(text, "3")
    assert code.startswith("FAILED")
    assert "Timeout (0:00:03)" in output
    assert "in gather_all_tensors" in output

    mended = text.replace("process_group=ctx.group", "process_group=ctx.group, compute_with_cache=False")
    assert run_script(mended)[0] is None


def test_a_librarys_crash_names_the_signal(reproducer, run_script):
    code, output = run_script(reproducer("roc_auc", "ignite", "uneven-rows", 2))
    assert "SIGABRT" in code or "Aborted" in output


def test_torcheval_needs_nothing_else_either(reproducer, run_script):
    pytest.importorskip("torcheval")
    text = reproducer("mse", "torcheval", "float16", 2)
    assert packages(text) == {"numpy", "torch", "torcheval"}
    assert "got inf, expected" in run_script(text)[1]


@pytest.mark.parametrize(
    ("metric", "impl", "scenario", "world_size", "words"),
    [
        ("mse", "ignores-group", "subgroup", 3, "got"),
        ("mse", "needs-group", "no-group", 1, "has not been initialized"),
        ("mse", "state-on-class", "two-instances", 1, "got"),
        ("mse", "subtracts-in-place", "even", 1, "changed the caller's tensor"),
        ("mse", "keeps-the-graph", "requires-grad", 1, "autograd graph"),
        ("mse", "ignores-strides", "strided", 1, "got"),
        ("roc_auc", "keeps-the-buffer", "reused-buffer", 1, "ZeroDivisionError"),
        ("mse", "hides-nan", "nan", 1, "expected nan"),
        ("mse", "state-in-input-type", "bfloat16", 1, "got"),
        ("confusion_matrix", "returns-its-state", "update-after-compute", 1, "not a copy"),
        ("accuracy", "class-in-byte", "many-classes", 1, "got"),
        ("roc_auc", "keeps-window", "many-batches", 1, "got"),
        ("worst_examples", "starts-from-zeros", "negative", 1, "got"),
    ],
)
def test_a_script_fails_with_the_fault_and_passes_without(
    reproducer, run_script, metric, impl, scenario, world_size, words
):
    text = reproducer(metric, impl, scenario, world_size)
    code, output = run_script(text)
    assert code.startswith("FAILED")
    assert words in output

    code, output = run_script(with_shipped_implementation(text))
    assert code is None, output
    assert "as expected" in output


def test_large_batches_go_into_a_file_beside_the_script(verify, run_script, tmp_path):
    records = verify("worst_examples", "starts-from-zeros", ["negative"], [1], k=400)
    script, batches = records.verdicts[0].reproducer, records.verdicts[0].reproducer[:-2] + "pt"
    assert set(records.files) == {script, batches}
    (tmp_path / "reproducer.pt").write_bytes(records.files[batches])
    text = records.files[script].decode()
    assert "metric.update(*stored_batch(0, device))" in text
    assert run_script(text)[0].startswith("FAILED")
    assert run_script(with_shipped_implementation(text))[0] is None


def test_shrinking_does_not_swap_one_fault_for_another(verify):
    """Its mean of an empty rank's no rows is NaN, which is the smaller failure, but not this one."""
    records = verify("mse", "mean-of-ranks", ["uneven-rows"], [3], shrink=600)
    [text] = (script.decode() for script in records.files.values())
    assert "run(play, 2, 'cpu'" in text
    batches = re.findall(r"metric\.update\(torch\.tensor\((\[.*?\])\)", text)
    assert sorted(len(ast.literal_eval(batch)) for batch in batches) == [1, 2]


def test_a_collective_that_was_left_behind_shows(reproducer, run_script):
    code, output = run_script(reproducer("mse", "stray-collective", "even", 2), "3")
    assert code.startswith("FAILED")
    assert "rank 1: as expected" in output
    assert "in unfinished_collective" in output or "the next all_reduce gave" in output


def test_an_exceptions_text_stays_a_comment(reproducer):
    text = reproducer("mse", "raises-code", "even", 1)
    lines = [line for line in text.splitlines() if "injected" in line]
    assert lines
    assert all(line.startswith("#") for line in lines)
    assert "injected" not in ast.unparse(ast.parse(text.encode()))


@pytest.mark.parametrize(("values", "code"), [((0.2, 0.4), None), ((0.2, 0.3), 3), ((0.9, 0.3), "FAILED")])
def test_a_value_that_ties_leave_open_is_not_judged(run_script, values, code):
    ended, output = run_script(
        "from metricbench.judge.row_order import Tied\n"
        "from metricbench.verification.reproducers.runtime import mismatch, run\n"
        "tied = Tied(0.2, least=0.1, most=0.5, others=(0.4,))\n"
        f"run(lambda rank, _: [mismatch({values}[rank], tied)], 2, 'cpu', seconds=60)\n"
    )
    assert (ended[:6] if isinstance(ended, str) else ended) == code, output
    assert ("rank 1: not judged" in output, "passed" in output) == (code is not None, code is None)
