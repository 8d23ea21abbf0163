"""Measures what `metricbench audit` adds to an evaluation loop of ResNet-18 on a CPU, at 2 ranks.

Each rank of an audit starts a twin that is not recorded. The two take turns at the same pass, so that both
meet the same load on the machine. The first round, which has the one-off cost of pickling the metrics, is
left out. Exits with 1 unless the 95% interval of what the recording adds lies below 10%.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS, BATCH, CLASSES, ROUNDS, LIMIT = 256, 32, 1000, 12, 0.10


def make_pass():
    import torch
    import torch.distributed as dist
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
    from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

    from metricbench.workloads.models import IMAGE_SHAPE, resnet18

    dist.init_process_group(
        "gloo", init_method=f"file://{os.environ['MEETING']}", rank=int(os.environ["RANK"]), world_size=2
    )
    torch.manual_seed(0)
    model = resnet18(CLASSES).eval()
    dataset = TensorDataset(
        torch.randint(256, (ROWS, *IMAGE_SHAPE), dtype=torch.uint8), torch.randint(CLASSES, (ROWS,))
    )
    loader = DataLoader(dataset, BATCH, sampler=DistributedSampler(dataset))
    metrics = [MulticlassAccuracy(CLASSES, average="micro"), MulticlassF1Score(CLASSES)]

    @torch.no_grad()
    def one_pass():
        dist.barrier()
        started = time.perf_counter()
        for images, labels in loader:
            logits = model(images)
            for metric in metrics:
                metric.update(logits, labels)
        for metric in metrics:
            metric.compute()
            metric.reset()
        return time.perf_counter() - started

    return one_pass


def twin():
    one_pass = make_pass()
    for _ in sys.stdin:
        print(one_pass(), flush=True)


def rank(folder):
    plain = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "METRICBENCH_AUDIT")
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, __file__, "twin"], env=plain | {"MEETING": f"{folder}/twins"}, **pipes
    ) as other:
        os.environ["MEETING"] = f"{folder}/ranks"
        recorded = make_pass()

        def unrecorded():
            print(file=other.stdin, flush=True)
            return float(other.stdout.readline())

        seconds = {recorded: [], unrecorded: []}
        for number in range(ROUNDS + 1):
            for side in (recorded, unrecorded)[:: (-1) ** number]:
                seconds[side].append(side())
    if os.environ["RANK"] == "0":
        Path(folder, "seconds.json").write_text(json.dumps([times[1:] for times in seconds.values()]))


def main():
    from scipy import stats

    import metricbench as mb

    with tempfile.TemporaryDirectory() as folder:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
        audit = [sys.executable, "-m", "metricbench", "audit", "--out", f"{folder}/run", "--"]
        subprocess.run([*audit, *torchrun, __file__, "rank", folder], stdout=subprocess.DEVNULL, check=True)
        assert mb.load(f"{folder}/run").verdicts.status.tolist() == ["pass"] * 2 * (ROUNDS + 1)
        recorded, unrecorded = json.loads(Path(folder, "seconds.json").read_text())
    added = [first / second - 1 for first, second in zip(recorded, unrecorded, strict=True)]
    low, high = stats.ttest_1samp(added, 0).confidence_interval()
    print(
        f"A pass of {ROWS} images takes {statistics.median(unrecorded):.2f} s. Recording adds "
        f"{statistics.mean(added):+.1%} (95% interval {low:+.1%} to {high:+.1%}, {ROUNDS} rounds)."
    )
    return int(high >= LIMIT)


if __name__ == "__main__":
    sys.exit({"twin": twin, "rank": rank}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main())
