import numpy as np
import pytest
import torch

from metricbench.inputs.tensors import to_numpy
from metricbench.workloads.models import resnet18
from metricbench.workloads.opening import open_workload
from metricbench.workloads.specs import SPECS
from tests.timing.cases import PLANTED, live_case, statuses, timed, verify_alone

LOOPS = ["eval-loop", "train-loop", "ignite-engine"]
BASELINES = ["no-metric", "data-only"]


def test_resnet18_has_the_usual_shape():
    with torch.device("meta"):
        model = resnet18(10)
    assert sum(weight.numel() for weight in model.parameters()) == 11_173_962
    features = model.body[:-2](torch.empty(2, 3, 32, 32, device="meta"))
    assert features.shape == (2, 512, 4, 4)


@pytest.mark.parametrize("workload", LOOPS)
def test_each_loop_is_verified_and_timed_at_two_ranks(launcher_with, workload):
    case = live_case(workload, "ignite", "local", baselines=BASELINES, batches=3)
    records, verdicts = timed(launcher_with(PLANTED), case)
    assert statuses(verdicts) == {"ignite": "pass", "local": "wrong"}
    updates = 6 if workload == "ignite-engine" else 3
    assert {
        timings.contender: (timings.updates, len(timings.update)) for timings in records.timings
    } == dict.fromkeys(("ignite", *BASELINES), (updates, 2))


def test_the_options_work_together_for_each_kind_of_input(launcher):
    metrics = {"accuracy": 7, "inception_score": 7, "roc_auc": None, "mse": None, "mean": None}
    metrics |= {"perplexity": 7, "binary_f1": None, "multilabel_f1": 7, "calibration_error": 7}
    metrics |= {"multiclass_roc_auc": 3, "multilabel_roc_auc": 3}
    options = {"autocast": True, "loader": True, "padding": True, "batches": 2}
    cases = [
        live_case("train-loop", "cpu-tensor", metric=metric, num_classes=classes, **options)
        for metric, classes in metrics.items()
    ]
    assert len(cases) == len(SPECS["train-loop"].inputs)
    verdicts = verify_alone(launcher, cases, cases[0].contenders[0]).verdicts
    assert [verdict.status for verdict in verdicts] == ["pass"] * len(cases)
    accuracy = verdicts[0]
    for value, rows in ((accuracy.expected, 32), (accuracy.unpadded, 31)):
        assert value * rows == pytest.approx(round(value * rows))
    assert accuracy.padding_error > 0


def logits_of(batches):
    return np.stack([to_numpy(batch[0]) for batch in batches])


def test_training_moves_the_weights_of_all_ranks_alike_and_rewinding_restores_them(launcher):
    def passes(rank):
        workload = open_workload(live_case("train-loop", metric="accuracy", batches=3), rank.device)
        first, unwound = logits_of(workload.batches()), logits_of(workload.stream())
        return first, unwound, logits_of(workload.batches()), to_numpy(workload._model.head.weight)

    ranks = launcher.run(2, passes)
    for first, unwound, again, _ in ranks:
        assert np.array_equal(first, again)
        assert not np.allclose(first, unwound)
    assert np.array_equal(ranks[0][3], ranks[1][3])


def test_autocast_ends_before_the_metric_and_a_loader_gives_the_same_rows(launcher):
    def look(rank):
        def opened(**options):
            return open_workload(
                live_case("eval-loop", metric="accuracy", batch_size=64, **options), rank.device
            )

        cast = {
            (batch[0].dtype, torch.is_autocast_enabled("cpu")) for batch in opened(autocast=True).stream()
        }
        flow = [batch[0].shape for batch in opened().data_only().stream()]
        return cast, flow, to_numpy(tuple(opened().batches())), logits_of(opened(loader=True).batches())

    ((cast, flow, batches, loaded),) = launcher.run(1, look)
    assert cast == {(torch.bfloat16, False)}
    assert flow == [(64, 3, 32, 32)] * 4
    logits, labels = map(np.stack, zip(*batches, strict=True))
    assert np.array_equal(logits, loaded)
    assert len(np.unique(logits.argmax(-1))) == 10
    assert 0.6 < np.mean(logits.argmax(-1) == labels) < 0.85


def test_resnet18_trains_in_the_loop(launcher):
    case = live_case("train-loop", "cpu-tensor", model="resnet18", world_size=1, batch_size=2, batches=1)
    assert verify_alone(launcher, [case], case.contenders[0]).verdicts[0].status == "pass"


@pytest.mark.gpu
@pytest.mark.parametrize("workload", [*LOOPS, "digits"])
def test_each_loop_runs_on_a_gpu_with_pinned_copies_and_autocast(launcher, workload):
    options = {"device": "cuda", "world_size": 1, "model": "resnet18", "loader": True, "autocast": True}
    case = live_case(workload, "gpu-tensor", "ignite", metric="accuracy", baselines=BASELINES, **options)
    records, verdicts = timed(launcher.replace(device="cuda"), case)
    assert statuses(verdicts) == {"gpu-tensor": "pass", "ignite": "pass"}
    assert [len(timings.device_update) for timings in records.timings] == [2] * 4
