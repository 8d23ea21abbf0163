"""Records with plausible defaults, for tests that care about a few fields."""

from datetime import UTC, datetime

from metricbench.store import Case, Contender, Environment, Manifest, MetricSpec, Verdict, file_name


def make_case(metric="accuracy", impls=("python-float", "torchmetrics"), baselines=(), **fields):
    spec = metric if isinstance(metric, MetricSpec) else MetricSpec(name=metric, label=metric)
    defaults = {
        "device": "cpu",
        "workload": "metric-only",
        "world_size": 2,
        "batch_size": 64,
        "num_classes": 10 if spec.name == "accuracy" else None,
        "dtype": "float32",
        "batches": 4,
        "distinct_batches": 1,
        "contenders": (
            *(Contender(label=impl, impl=impl) for impl in impls),
            *(Contender(label=role, impl=role, role=role) for role in baselines),
        ),
        "baseline": "torchmetrics",
        "launches": 2,
        "rounds": 3,
    }
    fields = defaults | fields
    name = file_name(f"{spec.label}-{fields['workload']}-w{fields['world_size']}")
    return Case(**{"id": name, "metric": spec, **fields})


def verdict(impl="mine", status="pass", *, case=None, **fields):
    """A verdict on the timed `case` if one is given, and otherwise on a scenario."""
    place = {"metric": "accuracy", "world_size": 2, "scenario": "even"}
    if case:
        place = {"metric": case.metric.label, "world_size": case.world_size, "scenario": case.workload}
    defaults = {**place, "contender": impl, "reason": "" if status == "pass" else f"it was {status}"}
    return Verdict(impl=impl, status=status, case=case and case.id, **defaults | fields)


def make_manifest(cases=(), **fields):
    environment = Environment(
        device="cpu",
        cpu="Test CPU",
        cores=4,
        memory_bytes=16 << 30,
        system="Linux",
        machine="x86_64",
        versions={"python": "3.11.7", "metricbench": "0.1.0", "torch": "2.13.0"},
    )
    defaults = {
        "kind": "run",
        "name": "test",
        "command": ["metricbench", "run", "test.toml"],
        "config": {},
        "seed": 0,
        "started": datetime(2026, 1, 1, tzinfo=UTC),
        "state": "finished",
        "environment": environment,
    }
    return Manifest(cases=list(cases), **defaults | fields)
