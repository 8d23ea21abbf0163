import pytest

from metricbench.launch import resources

JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            f"0::/{JOB}/step_0/task_0",
            {f"{JOB}/memory.max": "1048576", f"{JOB}/step_0/task_0/memory.max": "max"},
        ),
        ("0::/", {"memory.max": "1048576"}),
        ("4:memory:/slurm/job_7\n3:cpuset:/", {"memory/slurm/memory.limit_in_bytes": "1048576"}),
    ],
    ids=["a SLURM job", "a container", "version 1"],
)
def test_the_limit_on_memory_is_found_above_the_processes_own_group(tmp_path, membership, files):
    furnish(tmp_path, membership, files)
    assert resources.memory_bytes(tmp_path) == 1 << 20


def test_a_quota_limits_the_cores(tmp_path):
    furnish(tmp_path, f"0::/{JOB}", {"cpu.max": "max 100000", f"{JOB}/cpu.max": "150000 100000"})
    assert resources.usable_cores(tmp_path) == 1


def furnish(root, membership, files):
    texts = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
