import itertools
import re

import pytest

import metricbench as mb
from metricbench.store import load
from tests.gate.project import failures, plugin


def kinds(result):
    return {(check["contender"], check["what"], check["outcome"]) for check in failures(result)}


def timing(result, phase):
    (check,) = (check for check in result["checks"] if check["what"] == phase)
    return check


def test_identical_code_passes_in_strict_turns_and_leaves_two_ordinary_runs(project, tmp_path):
    log = tmp_path / "turns"
    project.commit({"mine.py": plugin(compute=f"print(__file__, file=open({str(log)!r}, 'a'))")})
    result = project.check(strict=True)
    assert result["passed"]
    assert {check["outcome"] for check in result["checks"]} == {"same"}
    assert {check["rule"] for check in result["checks"]} == {"correctness", "counts", "time"}
    assert "Every file that was used has the same content as on the base." in result["notes"]
    (old,) = (file for file in result["base"]["sources"] if file.endswith("/mine.py"))
    assert not old.startswith(str(project.root))
    assert result["base"]["sources"][old] == result["new"]["sources"]["mine.py"]
    assert ", whose code is identical" in (project.out / "summary.md").read_text().splitlines()[0]
    base, new = (load(project.out / side) for side in ("base", "new"))
    assert base.ok
    assert new.ok
    rounds = (new.samples.phase == "update").sum()
    assert rounds == (base.samples.phase == "update").sum() >= 6
    assert len(list(itertools.groupby(log.read_text().splitlines()))) >= 2 * rounds
    with pytest.raises(mb.UsageError, match="already holds results"):
        project.check()


def test_a_slowdown_in_a_neighbour_of_the_plugin_fails(project):
    project.only_timed_cases()
    project.commit({"mine.py": plugin(top="import cost", seconds="cost.SECONDS"), "cost.py": "SECONDS = 1"})
    project.write({"cost.py": "SECONDS = 1.1"})
    result = project.check()
    assert kinds(result) == {("mine", "update", "slower")}
    assert timing(result, "update")["timing"]["ratio"]["value"] == pytest.approx(1.1)
    assert "Of the files that were used, these differ from the base's: cost.py." in result["notes"]


def test_both_sides_read_the_working_trees_predictions(project):
    project.only_timed_cases()
    project.commit({"mine.py": plugin()})
    project.write({"saved.csv": "guess,target\n1,2\n3,5\n", "mine.py": plugin(seconds="2.0")})
    result = project.check(predictions="saved.csv", columns={"preds": "guess"})
    assert kinds(result) == {("mine", "update", "slower")}
    assert 'saved.csv: preds is read from "guess", as you asked.' in result["notes"]


def noisy(counter, swing):
    """Each timed group of ranks is slower or faster than the last."""
    count = f"open({str(counter)!r}, 'a').write('.'); self.odd = len(open({str(counter)!r}).read()) % 2"
    return plugin(init=count, seconds=f"1 + {swing} if self.odd else 1 / (1 + {swing})")


def test_an_inconclusive_case_gets_more_launches_until_it_is_settled(project, tmp_path):
    project.only_timed_cases()
    project.configure("budget_seconds = 0.001", "budget_seconds = 3600")
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": noisy(tmp_path / "counter", 0.015)})
    update = timing(project.check(strict=True), "update")
    assert (update["outcome"], update["timing"]["launches"]) == ("same", 5)


def test_a_case_that_stays_inconclusive_says_what_could_be_detected_and_fails_when_strict(project, tmp_path):
    project.only_timed_cases()
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": noisy(tmp_path / "counter", 0.02)})
    result = project.check(strict=True)
    assert kinds(result) == {("mine", "update", "inconclusive")}
    assert "could have been detected" in timing(result, "update")["detail"]


def test_one_added_item_fails_without_a_gpu_and_its_line_is_shown(project):
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": plugin(update="self.sums[0].item()")})
    (failure,) = failures(project.check())
    assert failure["what"] == "predicted host synchronisations an update"
    assert failure["detail"].count("rose from 0 on the base to 1; added at ") == 1
    assert failure["detail"].endswith("self.sums[0].item()")


def test_a_further_collective_and_a_growing_state_fail_at_two_ranks(project):
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": plugin(update="self.kept.append(errors)", compute="dist.barrier()")})
    assert kinds(project.check(world_sizes=[2])) == {
        ("mine", "collectives a compute", "increased"),
        ("mine", "state bytes a row", "increased"),
    }


def test_a_value_that_turns_wrong_only_in_the_timed_rounds_fails_and_ends_the_timing_of_other_cases(project):
    project.only_timed_cases()
    project.configure("rounds = 2", "rounds = 6")
    project.configure("batch_size = 8", "batch_size = [8, 9]")
    project.commit({"mine.py": plugin()})
    late = "self.computes += 1; sums[0] += 2 * sums[1] * (self.computes > 5 and sums[1] % 8 == 0)"
    project.write({"mine.py": plugin(init="self.computes = 0", compute=late)})
    result = project.check(strict=True)
    (failure,) = failures(result)
    assert (failure["outcome"], failure["where"][:21]) == ("broken", "mse-metric-only-w1-b8")
    was, now = re.search(
        r"the value has changed from (\S+) on the base to (\S+)$", failure["detail"]
    ).groups()
    assert float(now) == pytest.approx(float(was) + 2, abs=1e-4)
    assert not load(project.out / "new").records.timings


def test_what_a_scenario_shows_to_be_broken_gets_no_launch_unless_that_is_allowed(project):
    project.configure("shrink_seconds = 0", "shrink_seconds = 0, world_size = 2")
    project.configure("device =", 'allow_failures = ["excused/mse"]\nprofile.enabled = false\ndevice =')
    second = 'mb.implementation("mse", name="excused")(Mine)'
    project.commit({"mine.py": plugin() + second})
    project.write({"mine.py": plugin(compute="sums[0] *= self.ctx.world_size") + second})
    result = project.check(impls=["mine", "excused"])
    assert kinds(result) == {("mine", "", "broken")}
    assert (
        "Timing was stopped for mine (mse), since what is broken fails however fast it is." in result["notes"]
    )
    for side in ("base", "new"):
        assert {one.contender for one in load(project.out / side).records.timings} == {"excused"}


def test_the_error_of_the_timed_rounds_is_in_the_verdict(project):
    project.only_timed_cases()
    project.configure("rounds = 2", "rounds = 6")
    late = "self.computes += 1; sums[0] *= 1 + 5e-5 * (self.computes > 5)"
    project.commit({"mine.py": plugin(init="self.computes = 0", compute=late)})
    assert project.check()["passed"]
    assert load(project.out / "new").verdicts.dropna(subset="case").error.tolist() == [pytest.approx(5e-5)]


def test_what_only_one_side_has_is_new_or_has_stopped(project):
    project.commit({"mine.py": plugin(), "lost.py": plugin("lost")})
    skipping = plugin(init="raise mb.Unsupported('not today')")
    project.write({"mine.py": skipping, "lost.py": None, "added.py": plugin("added")})
    result = project.check(plugins=["lost.py", "added.py"], impls=["mine", "lost", "added"])
    assert {(check["contender"], check["outcome"]) for check in result["checks"]} == {
        ("mine", "stopped"),
        ("lost", "stopped"),
        ("added", "new"),
    }


def test_a_check_that_executes_nothing_fails(project):
    project.commit({"mine.py": plugin(init="raise mb.Unsupported('not today')")})
    result = project.check()
    assert not result["passed"]
    assert result["problems"] == ["Nothing could be executed in the new code: not today."]


@pytest.mark.parametrize("use", ["import built", "open('built.py').close()"])
def test_a_base_that_lacks_what_it_needs_on_first_use_is_bad_input(project, use):
    project.commit({"mine.py": plugin(init=use), ".gitignore": "built.py"})
    project.write({"built.py": ""})
    with pytest.raises(mb.UsageError, match=r"mine lacks a module or a file.*built"):
        project.check()


def test_a_base_whose_error_only_mentions_a_missing_module_is_a_mended_failure(project):
    project.commit({"mine.py": plugin(init="raise ValueError('not an ImportError')")})
    project.write({"mine.py": plugin()})
    assert {check["outcome"] for check in project.check()["checks"]} == {"fixed"}
