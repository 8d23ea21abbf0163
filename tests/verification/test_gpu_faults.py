"""`nccl-rules`, which a machine without a GPU predicts, and `busy-device`, which needs one."""

import inspect
from pathlib import Path

import pytest
import torch

import metricbench as mb
from metricbench.verification import input_modes

PLUGIN = Path(__file__).parent / "planted/on_gpus.py"


def verified(impl, scenarios, device="cpu", world_sizes=2):
    return mb.verify(
        plugins=PLUGIN, impls=impl, scenarios=scenarios, world_sizes=world_sizes, device=device, quiet=True
    )


@pytest.mark.parametrize(
    ("impl", "refused"),
    [
        ("host-sums", "rank 0, in compute(): NCCL refuses a tensor on the host in allreduce"),
        ("own-default-group", "a tensor on the host"),
        ("device-from-batches", "rank 1, in compute(): NCCL refuses a tensor on the host"),
        ("sends-a-column", "a tensor that is not contiguous in allgather"),
        ("bitwise-flags", "ReduceOp.BOR"),
        ("functional-bitwise-flags", "ReduceOp.BAND"),
        pytest.param(
            "operator-bitwise-flags",
            "ReduceOp.BXOR in allreduce",
            marks=pytest.mark.skipif(
                not hasattr(torch.classes.c10d.ReduceOp(), "op"), reason="needs a newer torch"
            ),
        ),
    ],
)
def test_what_nccl_refuses_fails_although_gloo_takes_it(verify, impl, refused):
    even, rules = verify("mse", impl, ["even", "nccl-rules"], [2]).verdicts
    assert (even.status, rules.status) == ("pass", "error")
    assert rules.reason.startswith("predicted without a GPU: ")
    assert refused in rules.reason
    assert 'devices=("cpu",)' in rules.reason


@pytest.mark.parametrize(
    "impl",
    [
        *("device-sums", "moves-by-backend", "moves-if-available", "sends-objects", "own-gloo-group"),
        *("python-float", "cpu-tensor", "gpu-tensor", "torchmetrics", "ignite", "torcheval"),
    ],
)
def test_what_nccl_takes_passes(verify, impl):
    [verdict] = verify("mse", impl, ["nccl-rules"], [1, 2]).verdicts
    assert (verdict.status, verdict.reason, verdict.world_size) == ("pass", "predicted without a GPU", 2)


@pytest.mark.skipif(
    "timeout" not in inspect.signature(torch.distributed.barrier).parameters, reason="needs a newer torch"
)
def test_a_barrier_keeps_its_timeout(verify):
    [verdict] = verify("mse", "gives-up-a-barrier", ["nccl-rules"], [2]).verdicts
    assert verdict.status == "pass"


def test_what_the_fake_device_cannot_follow_neither_passes_nor_fails(verify):
    [verdict] = verify("mse", "reads-addresses", ["nccl-rules"], [2]).verdicts
    assert (verdict.status, "data_ptr" in verdict.reason) == ("skipped", True)
    assert "without a GPU: a rank raised in update()" in verdict.reason


def test_its_reproducer_fails_until_the_fault_is_mended(verify, run_script):
    records = verify("mse", "host-sums", ["nccl-rules"], [2], shrink=0.5)
    text = records.files[records.verdicts[0].reproducer].decode()
    code, output = run_script(text)
    assert (code[:6], "NCCL refuses a tensor on the host" in output) == ("FAILED", True), output
    assert run_script(text.replace("'host-sums'", "'moves-by-backend'"))[0] is None


@pytest.mark.parametrize(
    ("impl", "ok", "statuses"),
    [
        ("host-sums-for-cpus", True, {"even": "pass"}),
        ("device-sums", True, {"even": "pass", "busy-device": "skipped", "nccl-rules": "pass"}),
        ("host-sums-for-gpus", False, {"even": "skipped", "busy-device": "skipped", "nccl-rules": "error"}),
        ("device-sums-for-gpus", False, dict.fromkeys(["even", "busy-device", "nccl-rules"], "skipped")),
    ],
)
def test_the_devices_decide_and_a_prediction_alone_is_no_pass(in_tmp_path, impl, ok, statuses):
    run = verified(impl, ["even", "busy-device", "nccl-rules"])
    assert (run.ok, {one.scenario: one.status for one in run.records.verdicts}) == (ok, statuses)


@pytest.mark.parametrize(("device", "statuses"), [(None, ["pass", "error"]), ("cpu", ["pass"])])
def test_a_metric_on_its_own_batches_follows_the_rules_unless_it_is_for_cpus(in_tmp_path, device, statuses):
    class Total:
        def reset(self):
            self.total = 0.0

        def update(self, values):
            self.total += values.sum().item()

        def compute(self):
            total = torch.tensor(self.total)
            if torch.distributed.is_initialized():
                torch.distributed.all_reduce(total)
            return total

    scenarios = ["even", "nccl-rules"]
    run = mb.verify_metric(
        Total(), [torch.ones(3)], scenarios=scenarios, world_sizes=2, device=device, quiet=True
    )
    assert list(run.verdicts.status) == statuses


def test_inputs_are_written_only_after_the_stream_was_made_busy(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: events.append("wait"))
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: events.append("busy"))
    monkeypatch.setattr(torch.Tensor, "copy_", lambda x, source: events.append(x.tolist()) or x.add_(source))
    input_modes.on_busy_device(lambda x, named: events.append((x.tolist(), named)), torch.ones(2), {"a": "b"})
    assert events == ["wait", "busy", [0, 0], ([1, 1], {"a": "b"})]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("impl", "scenario", "world_size", "status"),
    [
        ("device-sums", "busy-device", 1, "pass"),
        ("side-stream-waits", "busy-device", 1, "pass"),
        ("side-stream-never-waits", "busy-device", 1, "wrong"),
        ("early-host-read", "busy-device", 1, "wrong"),
        ("moves-by-backend", "nccl-rules", 2, "pass"),
        ("sends-objects", "nccl-rules", 2, "pass"),
        ("host-sums", "nccl-rules", 2, "error"),
    ],
)
def test_on_a_gpu(in_tmp_path, impl, scenario, world_size, status):
    [verdict] = verified(impl, scenario, "cuda", world_size).records.verdicts
    assert (verdict.status, "predicted" in verdict.reason) == (status, False)
