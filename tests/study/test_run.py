import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import metricbench as mb

pytestmark = pytest.mark.usefixtures("project")


def test_each_failing_implementation_is_recorded_as_such_and_the_others_go_on(capsys):
    failing = ["local", "hangs", "aborts", "exits", "raises", "hoards"]
    run = mb.run("small.toml", impls=[*failing, "floods", "sound", "gpu-tensor"], world_sizes=2, device="cpu")
    verdicts = run.verdicts.set_index("impl")
    assert verdicts.status.to_dict() == {
        "local": "wrong",
        "hangs": "hang",
        "aborts": "crash",
        "exits": "crash",
        "raises": "error",
        "hoards": "error",
        "floods": "pass",
        "sound": "pass",
        "gpu-tensor": "skipped",
    }
    assert set(verdicts.first_rank[failing[1:]]) == {1}
    assert set(run.samples.impl) == {"floods", "sound", "plain-read"}
    assert not run.ok
    assert sum(file.stat().st_size for file in (run.path / "logs").rglob("*")) < 200_000
    assert capsys.readouterr().out.splitlines()[-2:] == [
        f"Results: {run.path}",
        f"Report:  {run.path}/report/index.html",
    ]
    alive = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    servers = [child for child in alive if "metricbench.launch.server" in child.cmdline()]
    assert servers
    assert [rank for server in servers for agent in server.children() for rank in agent.children()] == []


def test_the_default_config_goes_through_every_layer():
    impls = ["custom-cpu", "torchmetrics"]
    run = mb.run(metrics="accuracy", impls=impls, world_sizes=2, workloads="digits", device="cpu", quiet=True)
    assert run.ok
    assert {"digits", "even", "empty-rank"} <= set(run.verdicts.scenario)
    assert run.samples.groupby(["impl", "phase"]).size()["custom-cpu"].tolist() == [50, 50, 50]
    assert {(one.contender, len(one.reset)) for one in run.records.timings if one.reset} == {
        (n, 10) for n in impls
    }
    traces = [trace for listed in run.profiles.traces for trace in listed]
    assert len(traces) == 4
    assert all((run.path / trace).is_file() for trace in traces)
    assert list((run.path / "report").rglob("*.png"))
    assert str(Path.cwd()) not in (run.path / "run.json").read_text()


def test_an_exact_curve_is_set_against_a_sort_and_only_the_chosen_are_profiled(capsys):
    small = Path("small.toml").read_text().replace("enabled = false", 'impls = "CPU_tensor", traces = false')
    Path("small.toml").write_text(small.replace('plugins = "planted.py"', ""))
    impls = ["cpu-tensor", "python-float"]
    run = mb.run("small.toml", metrics="roc_auc", impls=impls, world_sizes=1, device="cpu")
    assert run.ok
    assert set(run.samples.query("phase == 'compute'").impl) == {*impls, "plain-sort"}
    assert run.profiles[["impl", "first_input_bytes"]].to_numpy().tolist() == [["cpu-tensor", 20 * 16 * 4]]
    assert "as long as one sort of the scores, and at its peak holds" in " ".join(
        capsys.readouterr().out.split()
    )
    summary = pd.read_csv(next((run.path / "report").rglob("summary.csv"))).dropna(subset="over_plain_sort")
    assert sorted(zip(summary.impl, summary.phase, strict=True)) == [(impl, "total") for impl in impls]


def test_what_this_process_has_registered_is_verified_without_a_file():
    @mb.metric("largest_gap", inputs="regression")
    def largest_gap(preds, target):
        return np.max(target - preds)

    @mb.implementation("largest_gap", name="forgets-the-others")
    class Local:
        def __init__(self, ctx):
            self.reset()

        def reset(self):
            self.largest = torch.tensor(-torch.inf)

        def update(self, preds, target):
            self.largest = torch.maximum(self.largest, (target - preds).max())

        def compute(self):
            return self.largest

    run = mb.verify(scenarios="even", world_sizes=[1, 2], device="cpu", quiet=True)
    assert run.verdicts[["impl", "world_size", "status"]].values.tolist() == [
        ["forgets-the-others", 1, "pass"],
        ["forgets-the-others", 2, "wrong"],
    ]


def test_allowed_failures_stay_visible_and_one_that_has_been_mended_is_pointed_out():
    allowed = 'allow_failures = ["local/mse/even", "sound/mse/even"]\nverify.shrink_seconds = 0\n'
    Path("c.toml").write_text(f'plugins = "planted.py"\n{allowed}')
    run = mb.verify("c.toml", impls=["local", "sound"], scenarios="even", world_sizes=2, quiet=True)
    assert run.ok
    assert run.verdicts.set_index("impl").status["local"] == "wrong"
    assert ["sound/mse/even" in note for note in run.manifest.notes] == [True]


def test_a_run_in_which_nothing_could_be_executed_is_a_failure():
    run = mb.run("small.toml", impls="gpu-tensor", world_sizes=1, device="cpu", quiet=True)
    assert (set(run.verdicts.status), run.ok) == ({"skipped"}, False)


def test_two_runs_at_once_do_not_collide():
    def run(_):
        return mb.verify("small.toml", impls="sound", scenarios="even", world_sizes=2, quiet=True)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, range(2))
    assert first.path != second.path
    assert (first.ok, second.ok) == (True, True)


def test_a_full_disk_keeps_the_finished_cases_and_resume_runs_only_the_rest(launcher):
    Path("small.toml").write_text(Path("small.toml").read_text().replace("rounds = 2", "rounds = 150"))
    selection = {"impls": "sound", "world_sizes": [1, 2], "device": "cpu", "out": "out", "quiet": True}
    mb.run("small.toml", **selection | {"world_sizes": 1, "out": "one-case"})
    # A fork server that started under the limit would keep it, and pass it on to later tests.
    launcher.replace(distinct_hashes=True).run(2, lambda rank: None)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    one_case = Path("one-case/samples.jsonl").read_bytes()
    within_the_next_line = len(one_case) + one_case.index(b"\n") // 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (within_the_next_line, usual[1]))
    try:
        cut_short = mb.run("small.toml", **selection)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (cut_short.ok, cut_short.verdicts.world_size.tolist()) == (False, [1])
    assert not Path("out/samples.jsonl").read_text().endswith("\n")

    with pytest.raises(mb.UsageError, match="already holds a run"):
        mb.run("small.toml", **selection)
    with pytest.raises(mb.UsageError, match="the config or its flags changed"):
        mb.run("small.toml", **selection | {"impls": "local"}, resume=True)
    plugin = Path("planted.py").read_text()
    Path("planted.py").write_text(plugin + "# edited\n")
    with pytest.raises(mb.UsageError, match=r"code or data under test changed .*\(planted\.py\)"):
        mb.run("small.toml", **selection, resume=True)
    Path("planted.py").write_text(plugin)

    whole = mb.run("small.toml", **selection, resume=True)
    assert (whole.ok, whole.verdicts.world_size.tolist()) == (True, [1, 2])
    assert whole.samples.query("world_size == 1").equals(cut_short.samples.query("world_size == 1"))
