"""`make scale-check`: what a job costs to start, how a run grows, and the memory of large inputs."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from metricbench.config import Overrides, read
from metricbench.study.setup import discover

CONFIG = """
metrics = "accuracy"
impls = ["custom-cpu", "cpu-tensor", "torchmetrics"]
device = "cpu"
verify = {{ scenarios = [] }}
axes = {{ world_size = {ranks}, batch_size = {batch_sizes}, num_classes = 100 }}
"""
USUAL = {"ranks": 2, "batch_sizes": [512]}
GROWN = {
    "16 ranks": (8, {"ranks": 16}),
    "10 times the rows": (10, {"batch_sizes": [5120]}),
    "10 times the cases": (10, {"batch_sizes": list(range(508, 518))}),
}
LARGE_BATCH = """
metrics = "perplexity"
impls = "custom-cpu"
device = "cpu"
verify = { scenarios = [] }
timing = { batches = 1 }
axes = { workload = "metric-only", world_size = 1, batch_size = 2, shape = 2048, num_classes = 131_072 }
"""
LABELS, CLASSES = 100_000, 128_256


def seconds_to_start():
    """From nothing to two ranks that have loaded the implementations and met, and back to nothing."""
    launcher, _ = discover(read(None, Overrides(device="cpu")))
    times = []
    for _ in range(21):
        started = time.perf_counter()
        launcher.run(2, lambda rank: rank.barrier())
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def measure(folder, *arguments):
    """The wall time of the whole command, and the peak memory of all its processes together."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "metricbench", *arguments]
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(0.5)
    if process.returncode:
        sys.exit(f"metricbench {' '.join(arguments)} failed")
    return time.perf_counter() - started, peak


def measure_config(command, text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "c.toml").write_text(text)
        return measure(folder, command, "c.toml")


def measure_labels():
    preds, target = np.random.default_rng(0).integers(CLASSES, size=(2, LABELS))
    target[0] = CLASSES - 1
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "labels.npz"), preds=preds, target=target)
        flags = ["--metric", "accuracy", "--impl", "cpu-tensor", "--world-size", "1", "--device", "cpu"]
        return measure(folder, "verify", "--predictions", "labels.npz", *flags)


def main():
    start = seconds_to_start()
    print(f"a further 2-rank job: {start:.3f} s (target: under 0.3)")
    usual_seconds, usual_bytes = measure_config("run", CONFIG.format(**USUAL))
    print(f"one case at 2 ranks: {usual_seconds:.0f} s, {usual_bytes / 2**20:.0f} MiB")
    fine = start < 0.3
    for name, (work, changes) in GROWN.items():
        seconds, peak = measure_config("run", CONFIG.format(**USUAL | changes))
        slower, larger = seconds / usual_seconds, peak / usual_bytes
        print(f"{name}: {seconds:.0f} s ({slower:.1f}×), {peak / 2**20:.0f} MiB ({larger:.1f}×)")
        fine &= max(slower, larger) <= work
    for name, (seconds, peak) in {
        "verifying a batch of 2 GiB": measure_config("verify", LARGE_BATCH),
        f"verifying {LABELS:,} labels of {CLASSES:,} classes": measure_labels(),
    }.items():
        print(f"{name}: {seconds:.0f} s, {peak / 2**20:.0f} MiB")
    sys.exit(0 if fine else "a target was missed")


if __name__ == "__main__":
    main()
