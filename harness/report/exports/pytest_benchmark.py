"""Export the times in the format of `pytest --benchmark-json`, for the tools that read it."""

import json
from collections.abc import Iterator
from typing import Any

import pytest_benchmark
from pytest_benchmark.stats import Stats

from ...analysis.ranking import Ranking
from ...store import Manifest
from ..data import ReportData
from ..escape import printable


def document(data: ReportData) -> str:
    """Return JSON with a benchmark for each case, correct implementation and phase."""
    manifest = data.run.manifest
    commit = manifest.commit.model_dump() if manifest.commit else {"id": "unversioned", "dirty": False}
    content = {
        "machine_info": _machine(manifest),
        "commit_info": {**commit, "project": manifest.name},
        "benchmarks": [benchmark for ranking in data.rankings for benchmark in _benchmarks(ranking)],
        "datetime": (manifest.ended or manifest.started).isoformat(),
        "version": pytest_benchmark.__version__,
    }
    return json.dumps(content, separators=(",", ":")) + "\n"


def _machine(manifest: Manifest) -> dict[str, Any]:
    environment = manifest.environment
    return {
        "machine": environment.machine,
        "system": environment.system,
        "python_version": environment.versions.get("python", ""),
        "cpu": {"brand_raw": environment.cpu, "count": environment.cores},
        "gpus": environment.gpus,
        "versions": environment.versions,
    }


def _benchmarks(ranking: Ranking) -> Iterator[dict[str, Any]]:
    case = ranking.case
    for entry in ranking.ranked():
        if entry.samples is None:
            continue
        label = entry.contender.label
        for phase, launches in entry.samples.phases.items():
            iterations = max(entry.samples.updates, 1) if phase == "update" else 1
            # pytest-benchmark's quartiles differ from NumPy's, so its own class computes the statistics.
            stats = Stats()
            for seconds in launches.values():
                stats.data += (seconds / iterations).tolist()
            param = f"{case.id}/{printable(label)}"
            extra = {"device": case.device, "launches": len(launches), "baseline": ranking.baseline}
            yield {
                "group": f"{case.id} {phase}",
                "name": f"{phase}[{param}]",
                "fullname": f"metricbench::{phase}[{param}]",
                "params": {"metric": case.metric.label, "impl": label, "phase": phase, **case.axes},
                "param": param,
                "extra_info": extra,
                "options": {"timer": "perf_counter", "min_rounds": case.rounds, "warmup": True},
                "stats": {**stats.as_dict(), "iterations": iterations, "data": stats.data},
            }
