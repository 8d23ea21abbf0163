from dataclasses import replace
from pathlib import Path

import pytest

from metricbench import UsageError
from metricbench.config import Overrides, read, shipped
from metricbench.study import set_up
from metricbench.study.inventory import ImplementationInfo
from metricbench.study.plan import make_plan
from metricbench.study.setup import discover
from metricbench.verification.scenarios import NAMES, SCENARIOS


@pytest.fixture(scope="module")
def inventory():
    found = discover(read(None, Overrides(device="cpu")))[1]
    machine = found.environment.model_copy(update={"memory_bytes": 16 << 30})
    return replace(found, environment=machine)


@pytest.fixture
def plan(inventory, in_tmp_path):
    def plan(text="", kind="run", **flags):
        Path("c.toml").write_text(text)
        return make_plan(read("c.toml", Overrides(**flags)), inventory, kind)

    return plan


def labels(case):
    return [contender.label for contender in case.contenders]


def test_an_axis_multiplies_only_the_cases_that_it_applies_to(plan):
    text = """[axes]
    workload = ["metric-only", "digits"]
    world_size = 2
    num_classes = [3, 5, 5]
    padding = [false, true]"""
    assert [case.id for case in plan(text).cases] == [
        "accuracy-metric-only-w2-b512-c3-float32-n20",
        "accuracy-metric-only-w2-b512-c5-float32-n20",
        "accuracy-digits-w2-b512-c10",
        "accuracy-digits-w2-b512-padding-c10",
        "mse-metric-only-w2-b512-float32-n20",
        "mse-digits-w2-b512",
        "mse-digits-w2-b512-padding",
    ]


def test_a_metric_listed_beside_all_takes_the_place_of_its_default_unless_it_has_a_label(plan, inventory):
    text = """impls = "cpu-tensor"
    metrics = [
        "all", { name = "SSIM", border = "either" }, { name = "f1", average = "micro", label = "micro" },
    ]"""
    specs = {one.metric.label: one.metric.params for one in plan(text, "verify").subjects}
    assert specs.keys() == {*inventory.definitions, "micro"}
    assert (specs["ssim"]["border"], specs["micro"]["average"]) == ("either", "micro")
    assert specs["f1"].get("average") != "micro"


def test_total_rows_decides_the_batches_and_leaves_a_fixed_dataset_alone(plan):
    text = """metrics = "mse"
    axes = { workload = ["metric-only", "digits"], batch_size = 100, total_rows = [201, 1e3] }"""
    found = plan(text)
    assert {case.id: (case.batches, case.pool_size) for case in found.cases} == {
        "mse-metric-only-w1-b100-float32-rows201": (3, 3),
        "mse-metric-only-w1-b100-float32-rows1000": (10, 10),
        "mse-metric-only-w2-b100-float32-rows201": (2, 2),
        "mse-metric-only-w2-b100-float32-rows1000": (5, 5),
        "mse-digits-w1-b100": (None, 1),
        "mse-digits-w2-b100": (None, 1),
    }
    assert found.notes == ["total_rows has no effect on digits, whose data has a fixed number of rows."]


@pytest.mark.parametrize(
    ("text", "flags"), [("", {"total_rows": ["5_120"]}), ("[[study]]\naxes.total_rows = 5120", {})]
)
def test_total_rows_overrides_inherited_batches_and_keeps_a_chosen_pool(plan, text, flags):
    text = f"timing = {{ batches = 3, distinct_batches = 1 }}\n{text}"
    (case,) = plan(text, metrics=["mse"], world_sizes=[1], **flags).cases
    assert (case.id, case.batches, case.pool_size) == ("mse-metric-only-w1-b512-float32-rows5120-d1", 10, 1)


def test_the_flag_total_rows_leaves_the_digits_out_of_the_default_study(inventory):
    found = make_plan(read(None, Overrides(total_rows=["1e4"])), inventory, "run")
    assert {(case.workload, case.total_rows) for case in found.cases} == {("metric-only", 10_000)}


def test_rows_are_named_by_what_they_are(plan):
    cases = plan(metrics=["accuracy", "iou", "perplexity", "wer", "coco_map"], world_sizes=[1]).cases
    assert [(case.row_name, case.item_name) for case in cases] == [
        ("row", ""),
        ("image", ""),
        ("sequence", "token"),
        ("sentence", "word"),
        ("image", "detection"),
    ]


def test_the_sync_axis_multiplies_only_the_implementations_that_have_strategies(plan):
    text = 'impls = ["cpu-tensor", "ignite"]\naxes.sync = ["packed", "rank-zero"]'
    assert labels(plan(text).cases[0]) == [
        "cpu-tensor (packed)",
        "cpu-tensor (rank-zero)",
        "ignite",
        "plain-read",
    ]


@pytest.mark.parametrize(
    ("metric", "device", "impl", "originals"),
    [
        ("mse", "cpu", "module", ("custom-cpu", "cpu-tensor")),
        ("mse", "cuda", "torchmetrics-fused", ("custom-cuda", "gpu-tensor", "cpu-tensor")),
        ("mse", "xla", "module", ("gpu-tensor", "cpu-tensor")),
        ("roc_auc", "cuda", "module", ("gpu-tensor", "cpu-tensor")),
        ("wer", "cuda", "gpu-tensor", ("cpu-tensor",)),
        ("mse", "cuda", "gpu-tensor", ()),
        ("top_k_accuracy", "cpu", "torchmetrics-fused", ()),
        ("accuracy", "cpu", "torchmetrics-novalidate", ("torchmetrics",)),
    ],
)
def test_a_variant_names_the_code_that_it_runs_on_the_device(inventory, metric, device, impl, originals):
    inventory = replace(inventory, environment=inventory.environment.model_copy(update={"device": device}))
    request = read(None, Overrides(metrics=[metric], impls=[impl], workloads=["metric-only"]))
    assert make_plan(request, inventory, "run").cases[0].contenders[0].variant_of == originals


def test_every_shipped_variant_names_implementations_that_exist_and_are_no_variants(inventory):
    originals = {(one.metric, one.name) for one in inventory.implementations if not one.variant_of}
    assert {(one.metric, name) for one in inventory.implementations for name in one.variant_of} <= originals


@pytest.mark.parametrize(
    ("original", "message"),
    [("ignit", 'does not implement r2. Did you mean "ignite"?'), ("module", 'Name "custom-c')],
)
def test_a_users_variant_must_name_an_original(inventory, original, message):
    mine = ImplementationInfo("r2", "mine", ("cpu",), (), shipped=False, variant_of=(original,))
    with pytest.raises(UsageError) as refused:
        make_plan(read(None), replace(inventory, implementations=[*inventory.implementations, mine]), "run")
    assert message in str(refused.value)


def test_names_are_found_in_any_letter_case(plan):
    (case,) = plan('metrics = "MSE"\nimpls = "CPU_Tensor"\naxes.workload = "Digits"', world_sizes=[1]).cases
    assert (case.metric.label, labels(case)[0], case.workload) == ("mse", "cpu-tensor", "digits")


def test_studies_that_meet_in_a_case_share_it(plan):
    text = '[[study]]\nimpls = "ignite"\n[[study]]\nimpls = "cpu-tensor"\n[[study]]\nonly_on = "cuda"'
    (case,) = plan(text, metrics=["mse"], world_sizes=[1]).cases
    assert set(labels(case)) == {"ignite", "cpu-tensor", "plain-read"}


def test_run_takes_the_quick_scenarios_and_verify_all_of_them_at_three_world_sizes(plan):
    run, verify = plan(), plan(kind="verify")
    assert (set(run.scenarios), run.world_sizes) == (
        {name for name in NAMES if SCENARIOS[name].quick},
        [1, 2],
    )
    assert (verify.scenarios, verify.world_sizes, verify.cases) == (list(NAMES), [1, 2, 3], [])
    assert plan(kind="verify", workloads=["digits"]).cases


def test_without_a_config_a_plug_in_chooses_the_metrics_and_verify_keeps_to_it(inventory):
    mine = ImplementationInfo("r2", "mine", ("cpu",), (), shipped=False)
    inventory = replace(inventory, implementations=[*inventory.implementations, mine])
    verify = make_plan(read(None, fallback=None), inventory, "verify")
    assert [(one.metric.name, one.contender.label) for one in verify.subjects] == [("r2", "mine")]
    run = make_plan(read(None), inventory, "run")
    assert {case.metric.name for case in run.cases} == {"r2"}
    assert {"mine", "torchmetrics"} <= set(labels(run.cases[0]))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (
            'impls = ["ignite", "gpu_tensr"]',
            {},
            'impls[1]: no implementation "gpu_tensr". Did you mean "gpu-tensor"?',
        ),
        ('[[study]]\nmetrics = "acuracy"', {}, 'c.toml: study[0].metrics[0]: no metric "acuracy".'),
        ("", {"workloads": ["digit"]}, '--workload: no workload "digit". Did you mean "digits"?'),
        ('baseline = "tm"', {}, 'baseline: no implementation "tm".'),
        ('profile.impls = "tm"', {}, 'profile.impls[0]: no implementation "tm".'),
        ('axes.sync = "pakced"', {}, 'axes.sync[0]: no sync strategy "pakced".'),
        ('verify.scenarios = "tie"', {}, 'verify.scenarios[0]: no scenario "tie".'),
        ('metrics = "gmrae"\nimpls = ["ignite", "torcheval"]', {}, 'no implementation "torcheval" of gmrae.'),
        ('metrics = [{ name = "f1", averge = "micro" }]', {}, 'metrics[0]: f1 has no parameter "averge".'),
        ('metrics = ["f1", { name = "f1", average = "micro" }]', {}, "Set a label on one of them"),
        ('metrics = "top_k_accuracy"\naxes.num_classes = 3', {}, "c.toml: metrics[0]: "),
        ('metrics = [{ name = "f1", num_classes = 4 }]', {"workloads": ["digits"]}, "data has 10 classes"),
        ("", {"workloads": ["predictions"]}, "name the saved predictions"),
        ("", {"metrics": ["worst_examples"], "workloads": ["eval-loop"]}, "there is nothing to run"),
        ("axes.total_rows = 64\ntiming.batches = 2", {}, "timing.batches: cannot be set together with"),
        ("axes.total_rows = 64\n[[study]]\ntiming.batches = 2", {}, "study[0].timing.batches: cannot be"),
        ("axes.total_rows = 1.5", {}, "axes.total_rows[0]: must be a whole number, not 1.5."),
        ("", {"total_rows": ["many"]}, "--total-rows: must be a whole number, not 'many'."),
        ("", {"total_rows": [1]}, "--total-rows: 1 is too few for 2 ranks."),
        ("", {"total_rows": [1e9]}, "make 1,953,125 batches on a rank"),
        ("axes.batch_size = 1_000_000", {"total_rows": [1e10]}, "total_rows or world_size."),
        ("", {"total_rows": [1025], "workloads": ["train-loop"]}, "one training step more"),
        ("", {"total_rows": [64], "workloads": ["digits"]}, "digits has a fixed number of rows."),
        ("axes.world_size = 200", {}, "more than 128 ranks on each node"),
        ("axes.batch_size = 2_000_000_000", {}, "GiB of memory"),
        ("timing = { launches = 1000, rounds = 1000 }", {}, "timed rounds"),
        pytest.param(
            "[axes]\n"
            + "".join(f"{axis} = {list(range(2, 1000))}\n" for axis in ("batch_size", "num_classes")),
            {},
            "over 10,000 cases",
            id="a million cases",
        ),
    ],
)
def test_a_bad_plan_is_refused_with_its_place(plan, text, flags, message):
    with pytest.raises(UsageError) as caught:
        plan(text, **flags)
    assert message in str(caught.value)


@pytest.mark.parametrize("name", shipped())
def test_every_shipped_config_plans(name):
    plan = set_up(read(name, Overrides(device="cpu")), "verify" if name == "survey" else "run").plan
    assert plan.cases or plan.subjects


def test_on_a_gpu_the_default_holds_the_accumulators_study_unless_other_code_is_asked_about(inventory):
    machine = inventory.environment.model_copy(update={"device": "cuda", "gpus": ["a card"]})
    on_gpu = replace(inventory, environment=machine)

    def cases(*arguments):
        return [
            case.model_copy(update={"study": ""}) for case in make_plan(read(*arguments), on_gpu, "run").cases
        ]

    study = cases("accumulators")
    assert {case.model for case in study} == {"resnet18"}
    assert cases(None)[-2:] == study
    assert {case.model for case in cases(None, Overrides(metrics=["accuracy"]))} == {None}


def test_the_default_allows_the_failures_of_every_library_and_of_nothing_else(inventory):
    libraries = {
        one.name
        for one in inventory.implementations
        if one.name.startswith(("torchmetrics", "torcheval", "ignite", "pytorch-msssim"))
    }
    assert set(read(None).config.allow_failures) == {f"{name}/*" for name in libraries}


@pytest.mark.parametrize(("metric", "noted"), [("f1", False), ({"name": "f1", "average": "micro"}, True)])
def test_a_run_says_when_its_command_line_would_not_repeat_it(metric, noted):
    manifest = set_up(read(None, Overrides(metrics=[metric], impls=["cpu-tensor"], device="cpu"))).manifest
    assert any("lacks the metrics' parameters" in note for note in manifest.notes) == noted


@pytest.mark.parametrize(
    ("cards", "nodes", "timed", "verified"),
    [(0, 1, [1, 2], [1, 2]), (1, 1, [1], [1, 2]), (8, 1, [1, 8], [1, 8]), (4, 2, [1, 8], [1, 8])],
)
def test_the_default_study_runs_on_one_card_and_on_all(inventory, cards, nodes, timed, verified):
    found = {"gpus": ["a card"] * cards, "nodes": nodes, "device": "cuda" if cards else "cpu"}
    plan = make_plan(
        read(None, Overrides()),
        replace(inventory, environment=inventory.environment.model_copy(update=found)),
        "run",
    )
    assert (sorted({case.world_size for case in plan.cases}), list(plan.world_sizes)) == (timed, verified)
