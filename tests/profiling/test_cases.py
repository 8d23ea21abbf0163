import gzip
import json
import socket
from importlib.util import find_spec
from pathlib import Path

import pytest

from metricbench.profiling import profile_cases
from metricbench.profiling.trace import Trace
from metricbench.store.traces import COMPUTE, UPDATE
from tests.records import make_case

PLANTED = Path(__file__).with_name("planted.py")
ACCURACIES = ("python-float", "cpu-tensor", "gpu-tensor", "ignite", "ignite-device", "torchmetrics")
HABITS = ("on-device", "item", "item-on-cpu-only", "item-on-gpu-only", "checks-first-batch", "numpy")
HABITS += ("logs-on-last-rank", "chatty", "keeps-rows", "bounded", "wasteful", "dies-late", "never-builds")
SKIPPED_ON_A_CPU = ("gpu-tensor", "ignite-device", "custom-cuda", "item-on-gpu-only")


def profile(launcher, case, *, traces=True):
    skipped = SKIPPED_ON_A_CPU if launcher.device == "cpu" else ()
    passed = {(case.id, one.label) for one in case.contenders if one.label not in skipped}
    records = profile_cases(launcher, [case], passed, traces=traces)
    return {one.contender: one for one in records.profiles}, records.files


def opened(data):
    return Trace(json.loads(gzip.decompress(data)))


def collectives_in_compute(trace):
    (span,) = trace.spans(COMPUTE)
    events = [event for event in trace.events("cpu_op") if event["name"].startswith("c10d::")]
    return sum(span["ts"] <= event["ts"] <= span["ts"] + span["dur"] for event in events)


def lines(profile):
    return sorted((site.where, site.per_update) for site in profile.sync_sites)


@pytest.fixture(scope="module")
def accuracies(launcher):
    return profile(launcher, make_case("accuracy", (*ACCURACIES, "custom-cuda"), batches=8))


@pytest.fixture(scope="module")
def planted(launcher_with):
    return profile(launcher_with(PLANTED), make_case("mse", HABITS))


def test_state_on_the_host_synchronises_and_state_on_the_device_does_not(accuracies):
    profiles, _ = accuracies
    syncs = {name: profiles[name].host_syncs_per_update for name in ACCURACIES}
    assert min(syncs["python-float"], syncs["cpu-tensor"]) >= 1
    assert (syncs["ignite"], syncs["ignite-device"], syncs["gpu-tensor"]) == (1, 0, 0)
    assert {profiles[name].host_syncs_basis for name in ACCURACIES} == {"predicted"}
    assert profiles["ignite"].sync_sites[0].where.startswith("ignite/metrics/accuracy.py:")


def test_an_implementation_that_needs_a_gpu_gets_the_prediction_alone(accuracies, planted):
    known = planted[0]["item-on-gpu-only"].model_dump(exclude_defaults=True)
    assert known.keys() == {
        "case",
        "contender",
        "process_group",
        "host_syncs_per_update",
        "host_syncs_basis",
        "sync_sites",
    }
    kernel = accuracies[0]["custom-cuda"]
    assert (kernel.host_syncs_per_update, kernel.host_syncs_basis) == (None, "unknown")
    assert "GPU" in kernel.note


def test_a_sync_points_at_the_line_of_the_plugin(planted):
    (site,) = planted[0]["item"].sync_sites
    line = PLANTED.read_text().splitlines().index("        self.last = errors.max().item()") + 1
    assert site.where.endswith(f"planted.py:{line}")
    assert not Path(site.where).is_absolute()
    assert (site.source, site.operation, site.per_update) == ("self.last = errors.max().item()", "item", 1)


def test_counts_are_of_steady_updates_on_the_busiest_rank(planted):
    profiles, _ = planted
    assert profiles["checks-first-batch"].host_syncs_per_update == 0
    assert profiles["logs-on-last-rank"].host_syncs_per_update == 0.2
    assert [site.operation for site in profiles["logs-on-last-rank"].sync_sites] == ["tolist"]


def test_where_prediction_cannot_run_syncs_are_unknown_and_reads_are_counted(planted):
    profiles, _ = planted
    for name in ("item-on-cpu-only", "numpy"):
        assert (profiles[name].host_syncs_per_update, profiles[name].host_syncs_basis) == (None, "unknown")
        assert profiles[name].host_reads_per_update == 1
    assert profiles["on-device"].host_reads_per_update == 0
    assert "TypeError at " in profiles["numpy"].note
    assert "planted.py:" in profiles["numpy"].note


def test_operators_are_those_that_the_code_calls(planted):
    profiles, _ = planted
    # sub, square, sum, ones_like, sum, stack, add_; then max and item.
    assert (profiles["on-device"].operators_per_update, profiles["item"].operators_per_update) == (7, 9)
    assert profiles["on-device"].kernel_launches_per_update is None


def test_collectives_are_counted_however_they_are_called(planted):
    plain, chatty = planted[0]["on-device"], planted[0]["chatty"]
    assert (plain.collectives, plain.bytes_per_compute, plain.collectives_per_update) == (
        {"all_reduce": 1},
        16,
        0,
    )
    assert chatty.collectives == {"all_gather": 2, "all_reduce": 2, "barrier": 1, "broadcast": 1}
    assert chatty.collectives_per_update == 1
    pickled = chatty.bytes_per_compute - (16 + 8 + 400 + 20)
    assert 0 < pickled < 32


def test_collective_counts_agree_with_the_traces(accuracies, planted):
    checked = 0
    for profiles, files in (accuracies, planted):
        for one in profiles.values():
            for path in one.traces:
                assert collectives_in_compute(opened(files[path])) == one.collectives_per_compute, path
                checked += one.collectives_per_compute
    assert checked > 50


def test_only_a_state_that_keeps_growing_has_growth(planted, accuracies):
    profiles, _ = planted
    assert profiles["keeps-rows"].state_bytes_per_row == 4
    assert profiles["keeps-rows"].state_bytes == profiles["on-device"].state_bytes + 20 * 64 * 4
    assert profiles["bounded"].state_bytes_per_row == profiles["on-device"].state_bytes_per_row == 0
    assert accuracies[0]["python-float"].state_bytes_per_row == 0


def test_peak_memory_covers_torch_and_numpy(planted):
    assert 4 << 20 <= planted[0]["wasteful"].peak_memory_bytes < 5 << 20
    assert planted[0]["on-device"].peak_memory_bytes < 1 << 20


def test_a_failure_leaves_unknown_only_what_it_touched(planted):
    died, unbuilt = planted[0]["dies-late"], planted[0]["never-builds"]
    assert (died.state_bytes, died.state_bytes_per_row) == (None, None)
    assert "exited with code 3" in died.note
    assert (died.host_syncs_per_update, died.collectives_per_compute, len(died.traces)) == (0, 1, 2)
    assert unbuilt.model_dump(exclude_defaults=True).keys() == {"case", "contender", "process_group", "note"}
    assert "no licence" in unbuilt.note


def test_traces_are_marked_compressed_and_anonymous(accuracies):
    profiles, files = accuracies
    folder = f"traces/{profiles['ignite'].case}/ignite"
    assert profiles["ignite"].traces == [f"{folder}/rank-0.json.gz", f"{folder}/rank-1.json.gz"]
    for rank, path in enumerate(profiles["ignite"].traces):
        trace, text = opened(files[path]), gzip.decompress(files[path]).decode()
        assert (len(trace.spans(UPDATE)), len(trace.spans(COMPUTE))) == (5, 1)
        assert f'"rank": {rank}' in text
        assert '"/' not in text
        assert f'"{socket.gethostname()}"' not in text
        # The harness's own barrier is not there, and neither step that holds work is the last.
        assert "barrier" not in text
        assert trace.spans("ProfilerStep#6")[0]["ts"] > trace.spans(COMPUTE)[0]["ts"]


@pytest.mark.parametrize("workload", ["train-loop", "ignite-engine"])
def test_the_trace_has_the_loop_and_the_counts_do_not(launcher, accuracies, workload):
    case = make_case("accuracy", ["ignite"], workload=workload, model="small", batch_size=16, batches=2)
    profiles, files = profile(launcher, case)
    counts = {"host_syncs_per_update", "operators_per_update", "collectives_per_update", "collectives"}
    assert profiles["ignite"].model_dump(include=counts) == accuracies[0]["ignite"].model_dump(include=counts)
    trace = opened(files[profiles["ignite"].traces[0]])
    assert trace.operators(UPDATE) == 2 * profiles["ignite"].operators_per_update
    assert collectives_in_compute(trace) == profiles["ignite"].collectives_per_compute
    assert any(event["name"] == "aten::linear" for event in trace.events("cpu_op"))


def test_a_rank_without_rows_hides_nothing(launcher_with):
    profiles, files = profile(launcher_with(PLANTED), make_case("mse", ["item"], workload="first-rank-only"))
    assert (profiles["item"].host_syncs_per_update, profiles["item"].note) == (1, "")
    assert [len(opened(files[path]).spans(UPDATE)) for path in profiles["item"].traces] == [3, 0]


def test_a_collective_that_ends_late_does_not_crash_the_rank(launcher_with):
    profiles, _ = profile(launcher_with(PLANTED), make_case("mse", ["leaves-a-tensor-to-gloo"]))
    assert profiles["leaves-a-tensor-to-gloo"].note == ""


def test_counts_repeat_exactly_and_need_no_traces(launcher, accuracies):
    profiles, files = profile(launcher, make_case("accuracy", ["torchmetrics"], batches=8), traces=False)
    varying = {"traces", "peak_memory_bytes"}
    first = accuracies[0]["torchmetrics"]
    assert profiles["torchmetrics"].model_dump(exclude=varying) == first.model_dump(exclude=varying)
    assert files == {}


def test_what_failed_verification_is_not_profiled(launcher):
    assert profile_cases(launcher, [make_case()], set(), traces=True).profiles == []


@pytest.mark.gpu
@pytest.mark.parametrize("metric", ["accuracy", "confusion_matrix", "mse"])
def test_a_gpu_measures_what_the_fake_cuda_device_predicts(launcher, metric):
    impls = (*ACCURACIES, *(["torcheval"] if find_spec("torcheval") else []))
    case = make_case(metric, impls, world_size=1, num_classes=None if metric == "mse" else 10)
    predicted, _ = profile(launcher, case)
    measured, _ = profile(launcher.replace(device="cuda"), case.model_copy(update={"device": "cuda"}))
    for name in impls:
        assert measured[name].host_syncs_basis == "measured", measured[name].note
        assert lines(measured[name]) == lines(predicted[name]), name
        assert measured[name].kernel_launches_per_update >= 1
        assert 0 < measured[name].device_idle_share < 1
