"""The rules of --rerun that need no process: its command, its batch sizes, and what rounding explains."""

import shlex

import pytest

from metricbench.audit.cuts import other_size
from metricbench.audit.one_process import one_process_command
from metricbench.audit.own_batch_size import find_uses
from metricbench.audit.rounding import Rounding

SRUN = "srun --nodes=1 --ntasks=1 --ntasks-per-node=1"


@pytest.mark.parametrize(
    ("given", "derived"),
    [
        ("torchrun --standalone --nproc-per-node 2 a.py", "torchrun --nproc-per-node=1 --standalone a.py"),
        ("torchrun --nproc 8 -m pkg.a --nproc 3", "torchrun --nproc-per-node=1 -m pkg.a --nproc 3"),
        (
            "env A=1 /bin/torchrun --nproc_per_node=gpu --master_port 7 --no-python sh a",
            "env A=1 /bin/torchrun --nproc-per-node=1 --master_port 7 --no-python sh a",
        ),
        (
            "torchrun --nnodes 2 --node_rank 0 --rdzv-endpoint=host:1 --tee 3 a.py",
            "torchrun --nproc-per-node=1 --standalone --tee 3 a.py",
        ),
        (
            "python -u -m torch.distributed.launch --use_env --nproc_per_node 4 a.py",
            "python -u -m torch.distributed.launch --nproc-per-node=1 --use_env a.py",
        ),
        ("python -m torch.distributed.run a.py", "python -m torch.distributed.run --nproc-per-node=1 a.py"),
        (
            "accelerate launch --multi_gpu --num_processes 4 --gpu_ids 0,1 a.py --num_processes 9",
            "accelerate launch --num_processes=1 --num_machines=1 --gpu_ids 0,1 a.py --num_processes 9",
        ),
        (
            "srun -n8 -N 2 -l -p gpu --ntasks-per-node=4 python a.py -n 3",
            f"{SRUN} -l -p gpu python a.py -n 3",
        ),
        (
            "srun --nodes 2 --exclusive torchrun --nnodes=2 --nproc-per-node=8 a.py",
            f"{SRUN} --exclusive torchrun --nproc-per-node=1 --standalone a.py",
        ),
        ("python a.py --launcher torchrun", None),
        ("sh -c 'torchrun --nproc-per-node 2 a.py'", None),
    ],
)
def test_the_one_process_command(given, derived):
    assert one_process_command(shlex.split(given)) == (derived and shlex.split(derived))


def test_another_batch_size_is_smaller_and_keeps_equal_batches_equal():
    for size in range(2, 40):
        for rows in range(size, 200):
            even = rows % size == 0
            other = other_size(size, rows, even=even)
            assert 1 <= other < size
            assert not even or rows % other == 0
    assert (other_size(1, 9, even=True), other_size(256, 50_000, even=False)) == (2, 200)


@pytest.mark.parametrize(
    ("rounding", "value", "other", "closeness"),
    [
        (Rounding(0.0, 100), 0.3000001, 0.3, "equal"),
        (Rounding(0.0, 100), float("nan"), float("nan"), "equal"),
        (Rounding(0.0, 100), float("nan"), 0.3, "different"),
        (Rounding(0.01, 100), 0.82, 0.81, "rounded"),
        (Rounding(0.01, 100), 0.83, 0.81, "different"),
        (Rounding(1.0, 100), 60, 59, "unclear"),
        (Rounding(0.0, 100), 2e-8, 1e-8, "unclear"),
        (Rounding(1e-4, 64), 79.6875, 81.25, "different"),
        (Rounding(1e-4, 64, "float16"), 79.6875, 81.25, "rounded"),  # One row of 64.
        (Rounding(1e-4, 64, on_accelerator=True), 79.6875, 81.25, "rounded"),
        (Rounding(1e-4, 64, "bfloat16"), 34.375, 81.25, "different"),
        (Rounding(1e-4, 64, "bfloat16"), 2.3101, 2.3001, "rounded"),
        (Rounding(1e-4, 64, "bfloat16"), 2.3601, 2.3001, "unclear"),
        (Rounding(1e-4, 24, "bfloat16"), 3.4151, 3.8344, "different"),
        (Rounding(1e-4, 64, on_accelerator=True), 2.3031, 2.3001, "unclear"),
    ],
)
def test_what_rounding_explains(rounding, value, other, closeness):
    assert rounding.closeness(value, other) == closeness


def test_a_share_of_the_padded_rows_is_no_near_tie():
    rounding = Rounding(1e-4, 51, "bfloat16")
    assert rounding.counts_other_rows(round(3100 / 52, 4), 52, round(3100 / 51, 4))
    assert not rounding.counts_other_rows(round(3000 / 51, 4), 52, round(3100 / 51, 4))


@pytest.mark.parametrize(
    ("size", "body", "uses"),
    [
        ("args.batch_size", "total += loss * args.batch_size", "near_loop anywhere"),
        ("cfg['rows']", "total += hits / cfg['rows']", "near_loop anywhere"),
        ("8", "total += 8 * loss", "near_loop anywhere"),
        ("B", "meter.update(hits, n=B)", "anywhere"),
        ("B", "print(f'{step * B} rows')", "near_loop anywhere"),
        ("B", "true = labels[step * B :]", "to_find_rows near_loop anywhere"),
        ("B", "out[start : start + B] = x", "to_find_rows near_loop anywhere"),
        ("B", "out[start:][: len(x)] = x; start += B", "to_find_rows near_loop anywhere"),
        ("B", "rows = (len(loader) - 1) * B + len(x)", "to_find_rows near_loop anywhere"),
        ("B", "last = len(data) % B", "to_find_rows near_loop anywhere"),
        ("B", "total += 8 * loss", ""),
        ("B // world", "batch_size = x.size(0); total += loss * batch_size", ""),
        ("args.batch_size", "total += loss * loader.batch_size", ""),
    ],
)
def test_how_a_script_uses_its_own_batch_size(size, body, uses, tmp_path):
    script = tmp_path / "eval.py"
    loop = f"for step, x in enumerate(loader):\n    {body}"
    script.write_text(f"loader = DataLoader(data, {size})\n{loop}\nprint(total)")
    found = find_uses(8, *(((str(script), line),) for line in (1, 2, 4)))
    assert {use: place for use, place in vars(found).items() if place} == dict.fromkeys(
        uses.split(), "eval.py:3"
    )
