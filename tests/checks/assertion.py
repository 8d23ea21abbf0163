"""`make assert-check`: how long `mb.assert_metric` takes for a sound metric, the start of its ranks included.

Each figure is the median of three new processes. "The call" leaves out the test's own imports.
"""

import statistics
import subprocess
import sys
import tempfile
import time

PLAIN = """
import torch.distributed as dist

class Mine:
    def __init__(self):
        self.reset()

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64)

    def update(self, preds, target):
        self.sums += torch.tensor([(preds.double() - target).abs().sum(), len(target)])

    def compute(self):
        sums = self.sums.clone()
        if dist.is_initialized():
            dist.all_reduce(sums)
        return sums[0] / sums[1]
"""
SUBCLASS = """
import torchmetrics

class Mine(torchmetrics.Metric):
    def __init__(self):
        super().__init__()
        self.add_state("errors", torch.tensor(0.0), "sum")
        self.add_state("rows", torch.tensor(0), "sum")

    def update(self, preds, target):
        self.errors += (preds.float() - target).abs().sum()
        self.rows += len(target)

    def compute(self):
        return self.errors / self.rows
"""
TEST = """
import time
import torch
import metricbench as mb
{metric}
torch.manual_seed(0)
batches = [(torch.randn(16) + shift, torch.randn(16)) for shift in range(4)]
started = time.perf_counter()
mb.assert_metric(Mine(), batches, device="cpu", quiet=True)
print(time.perf_counter() - started)
"""
TARGETS = {"a plain metric": (PLAIN, 10), "a torchmetrics subclass": (SUBCLASS, 15)}


def measure(metric):
    """The seconds of the call, and of the whole process."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-W", "ignore", "-c", TEST.format(metric=metric)]
        printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
        return float(printed), time.perf_counter() - started


def main():
    fine = True
    for name, (metric, target) in TARGETS.items():
        call, whole = map(statistics.median, zip(*(measure(metric) for _ in range(3)), strict=True))
        print(f"{name}: the call takes {call:.1f} s (target: under {target}), the process {whole:.1f} s")
        fine &= call < target
    sys.exit(0 if fine else "a target was missed")


if __name__ == "__main__":
    main()
