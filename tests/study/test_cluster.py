"""Two torchrun agents on loopback, each in a folder of its own."""

import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

import metricbench as mb
from metricbench.launch.cluster import under_torchrun
from tests.processes import descendants, running, survivors, wait_until


@pytest.fixture
def nodes(furnish, tmp_path):
    return [furnish(tmp_path / name) for name in ("first", "second")]


@contextmanager
def torchrun(nodes, *words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    agent = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    agent += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    program = ["-m", "metricbench", *words, "--device", "cpu", "--out", "out"]
    with ExitStack() as stack:
        yield [
            stack.enter_context(running([*agent, f"--node-rank={node}", *program], folder))
            for node, folder in enumerate(nodes)
        ]


def test_a_run_spans_the_nodes_and_its_records_end_up_with_the_first(nodes):
    for folder in nodes:
        config = (folder / "small.toml").read_text().replace("scenarios = []", 'scenarios = "even"')
        (folder / "small.toml").write_text(config.replace("enabled = false", "") + "timeout = 5\n")
    # Only the second node has the trap, so the hang shows that ranks ran there.
    (nodes[1] / "trap").mkdir()
    with torchrun(
        nodes, "run", "small.toml", "--impl", "sound", "--impl", "stubborn", "--world-size", "3"
    ) as agents:
        codes = [agent.wait(600) for agent in agents]
    run = mb.load(nodes[0] / "out")
    assert (codes, run.manifest.state, run.manifest.environment.nodes) == ([1, 0], "finished", 2)
    assert set(run.verdicts.query("impl == 'sound'").status) == {"pass"}
    hangs = run.verdicts.query("impl == 'stubborn'")
    assert (set(hangs.status), set(hangs.first_rank)) == ({"hang"}, {2})
    (traces,) = run.profiles.query("impl == 'sound'").traces
    assert [(run.path / trace).is_file() for trace in traces] == [True] * 3
    assert not (nodes[1] / "out").exists()


def test_a_lost_node_ends_the_run_with_what_it_had(nodes):
    trap = nodes[1] / "trap"
    trap.mkdir()
    with torchrun(nodes, "run", "small.toml", "--impl", "stubborn") as (first, second):
        wait_until(lambda: any(trap.iterdir()), first, nodes[0])
        family = [*descendants(first), *descendants(second)]
        descendants(second)[0].kill()
        assert first.wait(120) == 1
        assert survivors(family, 5) == []
    run = mb.load(nodes[0] / "out")
    assert (run.manifest.state, run.verdicts.status.tolist()) == ("interrupted", ["pass"])
    assert "contact with node 1 was lost" in (nodes[0] / "output.txt").read_text()


def test_torchrun_must_leave_the_ranks_to_metricbench(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    with pytest.raises(mb.UsageError, match="--nproc-per-node 1"):
        under_torchrun()


TWO_HOSTS = r"""
ip link set lo up
unshare --net sleep 600 & other=$!
trap "kill $other" EXIT
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
there="nsenter --target $other --net"
ip link add first type veth peer name second netns $other
ip address add 10.9.0.1/24 dev first; ip link set first up
$there sh -ec "ip address add 10.9.0.2/24 dev second; ip link set second up; ip link set lo up"
run="$0 -m torch.distributed.run --nnodes=2 --nproc-per-node=1 --master-port=29500"
(cd ../second && $there $run --node-rank=1 --master-addr=10.9.0.1 "$@") &
$run --node-rank=0 --master-addr=127.0.1.1 "$@"
wait $!
"""


@pytest.mark.slow
def test_the_first_node_may_know_itself_by_a_loopback_address(nodes):
    """Debian and Ubuntu resolve a host's own name to 127.0.1.1. Each node is in a private network here."""
    private = ["unshare", "--map-root-user", "--net"]
    probe = [*private, "ip", "link", "add", "type", "veth"]
    if not (shutil.which("ip") and shutil.which("unshare")) or subprocess.run(probe).returncode:
        pytest.skip("needs network namespaces and the program ip")
    words = ["-m", "metricbench", "verify", "small.toml", "--impl=sound", "--scenario=even", "--world-size=2"]
    with running([*private, "sh", "-ec", TWO_HOSTS, sys.executable, *words, "--out=out"], nodes[0]) as job:
        assert job.wait(300) == 0, (nodes[0] / "output.txt").read_text()
    run = mb.load(nodes[0] / "out")
    assert (run.manifest.environment.nodes, list(run.verdicts.status)) == (2, ["pass"])
