import pytest

from tests.timing.cases import live_case, mse_case, verify_alone


def verdict_of(launcher, case):
    records = verify_alone(launcher, [case], case.contenders[0])
    (verdict,) = records.verdicts
    assert (verdict.case, verdict.scenario) == (case.id, case.workload)
    return verdict, records.files


def test_a_pass_carries_every_ranks_value_and_the_measured_error(planted):
    verdict, files = verdict_of(planted, mse_case("sound"))
    assert (verdict.status, verdict.reason, files) == ("pass", "", {})
    assert verdict.rank_values == pytest.approx([verdict.expected] * 2)
    assert 0 <= verdict.error < 1e-6


def test_a_value_that_is_wrong_on_one_rank_names_that_rank(planted):
    verdict, files = verdict_of(planted, mse_case("wrong-on-rank-1"))
    assert (verdict.status, verdict.first_rank) == ("wrong", 1)
    assert verdict.rank_values == pytest.approx([verdict.expected, 2 * verdict.expected])
    assert verdict.error == pytest.approx(1)
    ((path, log),) = files.items()
    assert path.startswith("logs/")
    assert b"rank 1 gave" in log


@pytest.mark.parametrize(
    ("impl", "status", "first_rank", "words"),
    [
        ("local", "wrong", 0, "relative error"),
        ("last-batch-only", "wrong", 0, "distinct batches"),
        ("never-resets", "wrong", 0, "round 2"),
        ("hangs", "hang", 0, "all_reduce in compute()"),
        ("crashes", "crash", 1, "SIGKILL in update()"),
        ("declines", "skipped", None, "not today"),
        ("declines-in-update", "skipped", None, "not these inputs"),
        ("declines-on-rank-0", "error", 0, "not every rank"),
    ],
)
def test_each_kind_of_failure_is_told_apart(planted, impl, status, first_rank, words):
    verdict, files = verdict_of(planted, mse_case(impl))
    assert (verdict.status, verdict.first_rank, verdict.cause) == (status, first_rank, None)
    assert words in verdict.reason
    assert bool(files) == verdict.failed


def test_an_exception_comes_with_its_traceback(planted):
    verdict, files = verdict_of(planted, mse_case("raises", world_size=1))
    assert verdict.status == "error"
    assert "ArithmeticError: planted" in verdict.reason
    assert "planted.py" in verdict.ranks[0].stack
    assert b"planted.py" in next(iter(files.values()))


@pytest.mark.parametrize("impl", ["damages", "damages-in-compute"])
@pytest.mark.parametrize("workload", ["metric-only", "eval-loop"])
def test_changing_the_inputs_is_wrong(planted, workload, impl):
    case = mse_case(impl) if workload == "metric-only" else live_case(workload, impl)
    verdict, _ = verdict_of(planted, case.model_copy(update={"world_size": 1}))
    assert verdict.status == "wrong"
    assert "changed its input" in verdict.reason


def test_rows_that_leave_the_metric_undefined_judge_nobody(launcher):
    case = mse_case("python-float", metric="r2", world_size=1, batch_size=1, batches=1)
    verdict, _ = verdict_of(launcher, case)
    assert verdict.status == "skipped"
    assert "no agreed value" in verdict.reason


def test_half_precision_inputs_are_judged_as_the_metric_saw_them(launcher):
    verdict, _ = verdict_of(launcher, mse_case("cpu-tensor", dtype="bfloat16"))
    assert verdict.status == "pass"
    assert verdict.error < 1e-6
