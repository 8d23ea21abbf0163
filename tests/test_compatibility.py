"""What users' programs and stored runs rely on. Add to these lists; never take from them or change them."""

import inspect
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.cli.commands import app
from metricbench.config import schema, shipped
from metricbench.plugins import registry
from metricbench.plugins.sources import Sources
from metricbench.store.manifest import FORMAT_VERSION
from metricbench.verification import scenarios
from metricbench.workloads.specs import SPECS
from tests.program import metricbench

FIXTURES = Path(__file__).with_name("fixtures")

_SELECTION = "plugins=None, metrics=None, impls=None, world_sizes=None, workloads=None, total_rows=None"
_PLACE = """predictions=None, columns=None, device=None, backend=None, out=None, resume=False, quiet=False,
    verbose=False"""
SIGNATURES = {
    "Context": "(*, device, rank=0, world_size=1, group=None, params=<factory>, sync=None, backend='torch')",
    "State": "(initial, *, dtype=None, reduce='sum')",
    "StatefulMetric": "(ctx, states, *, device=None)",
    "audited": "(metric)",
    "batches": "(metric, *, split=True, shipped=False)",
    "create": "(metric, impl, *, device=None, group=None, sync=None, **params)",
    "fuse": "(metric, *, strict=False, verbose=False)",
    "implementation": """(metric, *, name, devices=('cpu', 'cuda', 'xla'), subgroups=False, syncs=(),
        tolerance=None, by_default=True, backends=None, variant_of=(), usage=None)""",
    "load": "(path)",
    "module": """(metric, *, device=None, process_group=None, sync_on_compute=True, dist_sync_on_step=False,
        dist_sync_fn=None, distributed_available_fn=None, **params)""",
    "metric": "(name, *, inputs=None, params=None, fixed_size=False, counts=False)",
    "restore": "(metric, impl='', ctx=None, state=None)",
    "run": f"(config=None, *, {_SELECTION}, {_PLACE})",
    "verify": f"(config=None, *, {_SELECTION}, scenarios=None, {_PLACE})",
    "verify_metric": """(metric, batches, *, reference=None, split=True, tolerance=None, allow_failures=None,
        world_sizes=None, scenarios=None, device=None, backend=None, out=None, quiet=False, verbose=False)""",
    "workload": "(name, *, inputs=None)",
}
SIGNATURES["assert_metric"] = SIGNATURES["verify_metric"]

_SHARED = (
    "config --plugin --metric --impl --world-size --workload --predictions --column --device --backend --out"
    " --total-rows"
)
FLAGS = {
    "run": f"{_SHARED} --resume --verbose",
    "verify": f"{_SHARED} --resume --verbose --scenario",
    "check": f"{_SHARED} --base --base-python --strict",
    "history": f"{_SHARED} commits --strict --resume --every-commit",
    "audit": "command --out --max-gb --verbose --rerun --one-process --timeout --allow",
    "compare": "base_run new_run --strict --out",
    "report": "runs --out --figure --table --title --to --verbose",
    "list": "--plugin",
    "doctor": "--plugin --device --backend",
}

_AXES = "workload world_size threads batch_size num_classes dtype model autocast loader padding"
_STUDY = "metrics impls baseline predictions columns axes timing"
KEYS = {
    schema.Config: f"{_STUDY} plugins allow_failures device backend seed timeout verify profile gate study",
    schema.Study: f"{_STUDY} name only_on",
    schema.Axes: f"{_AXES} sync cold_cache shape forward total_rows",
    schema.Timing: "launches rounds batches distinct_batches min_effect budget_seconds",
    schema.Verify: "scenarios world_size shrink_seconds",
    schema.Profiling: "enabled impls traces",
    schema.Gate: "threshold budget_seconds",
}

METRICS = """
    accuracy top_k_accuracy precision recall f1 confusion_matrix cohen_kappa precision_times_recall roc_auc
    average_precision mse rmse mae r2 pearson max_absolute_error manhattan_distance mean_normalized_bias
    fractional_bias wave_hedges_distance gmrae mean inception_score worst_examples best_examples collection
"""
IMPLS = """
    python-float cpu-tensor gpu-tensor custom-cpu custom-cuda torchmetrics torchmetrics-novalidate ignite
    ignite-device ignite-matrix ignite-mixed torcheval
"""
SCENARIO_NAMES = """
    even no-group subgroup uneven-rows uneven-batches empty-rank empty-batch single-row sorted-rows
    compute-twice update-after-compute one-rank-updates reset two-instances back-to-back random ties
    absent-class perfect zeros negative offset tiny-scale large-scale nan float16 bfloat16 float64
    reused-buffer strided requires-grad inference-mode autocast two-classes many-classes odd-sizes large-batch
    many-batches long-stream rebatched forward after-exception checkpoint copied cast integers infinite
    confident sentinels ignored-labels equal-shards
"""

_CASE = f"metric impl sync contender case {_AXES}"
COLUMNS = {
    "verdicts": f"""{_CASE} scenario status reason allowed error rank_values expected distributed first_rank
        ranks cause reproducer unpadded padding_error""",
    "samples": f"{_CASE} launch round position phase seconds device_seconds updates input_bytes role",
    "profiles": f"""{_CASE} host_syncs_per_update host_syncs_basis sync_sites host_reads_per_update read_sites
        operators_per_update kernel_launches_per_update collectives_per_compute collectives
        collectives_per_update bytes_per_compute state_bytes state_bytes_per_row peak_memory_bytes
        device_idle_share note""",
}


def missing(names, present):
    return set(names.split()) - set(present)


def test_the_public_names_are_these_and_no_others():
    assert set(mb.__all__) == {*SIGNATURES, "LibraryFaultWarning", "Run", "Unsupported", "UsageError"}
    assert issubclass(mb.UsageError, ValueError)
    assert issubclass(mb.Unsupported, Exception)
    assert not missing("add finish compute reset gather syncs __mul__", dir(mb.StatefulMetric))


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments_and_their_defaults(name):
    arguments = inspect.signature(getattr(mb, name)).parameters.values()
    bare = inspect.Signature([argument.replace(annotation=argument.empty) for argument in arguments])
    assert str(bare).split() == SIGNATURES[name].split()


def test_commands_and_their_flags():
    commands = get_command(app).commands
    found = {name: {flag for one in commands[name].params for flag in one.opts} for name in commands}
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_config_keys():
    assert {table: set(table.model_fields) for table in KEYS} == {
        table: set(keys.split()) for table, keys in KEYS.items()
    }


def test_the_names_that_configs_use():
    Sources().load_shipped()
    assert not missing(METRICS, DEFINITIONS)
    assert not missing(IMPLS, (one.name for one in registry.implementations()))
    assert not missing(SCENARIO_NAMES, scenarios.NAMES)
    assert not missing("metric-only digits eval-loop train-loop ignite-engine predictions", SPECS)
    assert not missing(
        "packed per-state-gather per-state-reduce coalesced rank-zero", mb.StatefulMetric.syncs
    )
    assert not missing("default accumulators kernels survey sync", shipped())


@pytest.mark.usefixtures("in_tmp_path")
def test_exit_codes():
    """tests/study/test_signals.py has 130."""
    words = ["verify", "--metric", "mse", "--scenario", "even", "--world-size", "1", "--device", "cpu"]
    codes = [metricbench(*words, "--impl", impl) for impl in ("cpu-tensor", "gpu-tensor", "no-such-one")]
    assert codes == [0, 1, 2]


def test_every_format_version_has_a_stored_run():
    assert {folder.name for folder in FIXTURES.glob("format-*")} == {
        f"format-{version}" for version in range(1, FORMAT_VERSION + 1)
    }


def test_a_run_of_format_1_opens_whole():
    run = mb.load(FIXTURES / "format-1")
    for frame, columns in COLUMNS.items():
        assert not missing(columns, getattr(run, frame))
    assert (run.path, run.ok) == (FIXTURES / "format-1", False)
    statuses = {"pass": 9, "wrong": 3, "hang": 3, "crash": 3, "error": 3, "skipped": 3}
    assert run.verdicts.status.value_counts().to_dict() == statuses
    verdicts = run.verdicts.set_index(["impl", "scenario"])
    assert verdicts.ranks["aborts", "even"][1]["signal"] == "SIGABRT"
    assert verdicts.padding_error["sound", "digits"] == 0.0016666561125154415
    assert (len(run.samples), run.samples.seconds.sum()) == (144, pytest.approx(0.9732078040005945))
    assert run.profiles.host_syncs_per_update.tolist() == [1, 0, 1, 0] * 2


@pytest.mark.slow
def test_a_run_of_format_1_can_be_drawn_and_compared(tmp_path):
    stored = str(FIXTURES / "format-1")
    assert metricbench("report", stored, "--out", str(tmp_path / "report")) == 0
    assert "aborts" in (tmp_path / "report/index.html").read_text()
    again = str(shutil.copytree(stored, tmp_path / "again"))
    assert metricbench("compare", stored, again, "--out", str(tmp_path / "compared")) == 0


def test_a_run_of_format_2_opens_whole_and_compares_with_format_1(tmp_path):
    run = mb.load(FIXTURES / "format-2")
    assert (run.manifest.format_version, run.tasks.losses(), run.ok) == (2, [], False)
    statuses = {"pass": 9, "wrong": 3, "hang": 3, "crash": 3, "error": 3, "skipped": 3}
    assert run.verdicts.status.value_counts().to_dict() == statuses
    assert (set(run.verdicts.oracle), len(run.samples), len(run.profiles)) == ({"reference"}, 144, 8)
    assert metricbench("compare", str(FIXTURES / "format-1"), str(run.path), "--out", str(tmp_path)) == 0


TAKES_SHIPPED_NAMES = """
import metricbench as mb

mb.metric("mse", inputs="regression")(lambda preds, target: abs(preds - target).mean())
for metric, name in (("mse", "cpu-tensor"), ("mae", "torchmetrics")):
    mb.implementation(metric, name=name)(lambda ctx: mb.create("mae", "cpu-tensor"))
mb.implementation("mae", name="python-float")(lambda ctx: mb.create("rmse", "cpu-tensor"))


@mb.workload("metric-only", inputs="regression")
def rows(ctx):
    import torch

    return lambda: [(torch.tensor([3.0, 1.0]), torch.tensor([1.0, 5.0]))]
"""


def test_a_users_name_wins_over_a_shipped_one_and_is_never_taken_for_it(tmp_path, run_script):
    plugin = tmp_path / "my_names.py"
    plugin.write_text(TAKES_SHIPPED_NAMES)
    options = {"workloads": "metric-only", "world_sizes": 1, "scenarios": "even", "quiet": True}
    run = mb.verify(plugins=plugin, out=tmp_path / "run", **options)
    timed = [one for one in run.records.verdicts if one.case]
    assert {(one.metric, one.contender): one.status for one in timed} == {
        ("mse", "cpu-tensor (yours)"): "pass",
        ("mae", "torchmetrics (yours)"): "pass",
        ("mae", "python-float (yours)"): "wrong",
    }
    assert {(one.scenario, one.expected) for one in timed} == {("metric-only (yours)", 3)}
    assert '"mse" is your own definition' in " ".join(run.manifest.notes)
    [reproducer] = [one.reproducer for one in run.records.verdicts if one.failed and not one.case]
    script = (run.path / reproducer).read_text()
    assert "rank 0: got" in run_script(script)[1]
    plugin.write_text("")
    code, output = run_script(script)
    assert (bool(code), "would test the shipped implementation" in output) == (True, True), output
