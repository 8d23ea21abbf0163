"""Derives from a launcher's command the one that runs the same script in one process.

    one_process_command(["torchrun", "--nproc-per-node", "8", "eval.py"])
    # ["torchrun", "--nproc-per-node=1", "eval.py"]

The launcher stays, since the script may need the variables and the process group that it provides.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple


class Option(NamedTuple):
    name: str
    """Without its value, and with hyphens in place of underscores."""
    words: list[str]

    @property
    def value(self) -> str:
        return self.words[-1].rpartition("=")[2]

    def is_one_of(self, names: str) -> bool:
        """All three launchers accept the start of a long name, such as `--nproc`."""
        is_start = self.name.startswith("--") and len(self.name) > len("--nn")
        return any(name == self.name or (is_start and name.startswith(self.name)) for name in names.split())


_TORCHRUN_SWITCHES = "--standalone -m --module --no-python --run-path --use-env --virtual-local-rank"
_RENDEZVOUS = (
    "--nnodes --node-rank --master-addr --master-port --rdzv-backend --rdzv-endpoint --rdzv-id --rdzv-conf"
)
_ACCELERATE_SWITCHES = (
    "-m --module --no-python -q --quiet --debug --cpu --multi-gpu --tpu --use-deepspeed --use-fsdp "
    "--use-megatron-lm --use-parallelism-config --same-network --enable-cpu-affinity --downcast-bf16 --ipex "
    "--dynamo-use-fullgraph --dynamo-use-dynamic --dynamo-use-regional-compilation"
)
_SRUN_SWITCHES = (
    "-l --label -u --unbuffered -v --verbose -Q --quiet -O --overcommit -s --oversubscribe -K -k -E -H -I -X "
    "--kill-on-bad-exit --no-kill --preserve-env --hold --immediate --disable-status --exclusive --exact "
    "--overlap --pty --contiguous --spread-job --use-min-nodes --whole --nice --propagate --reboot"
)
_SRUN_COUNTS = (
    "-n -N -w -m --ntasks --nodes --nodelist --distribution --ntasks-per-node --tasks-per-node "
    "--ntasks-per-gpu --ntasks-per-socket --ntasks-per-core"
)


def one_process_command(command: list[str]) -> list[str] | None:
    """Return None if the command has no known launcher. Words such as `env` or `uv run` may come first."""
    for at, (before, word) in enumerate(pairwise(["", *command]), 1):
        if word.endswith(".py"):
            break  # What follows are the script's own arguments.
        if rewrite := _rewriter(Path(before).name, Path(word).name):
            return [*command[:at], *rewrite(command[at:])]
    return None


def _rewriter(before: str, word: str) -> Callable[[list[str]], list[str]] | None:
    if word == "torchrun" or (
        before == "-m" and word in ("torch.distributed.run", "torch.distributed.launch")
    ):
        return _torchrun
    if (before, word) in (("accelerate", "launch"), ("-m", "accelerate.commands.launch")):
        return _accelerate
    return {"accelerate-launch": _accelerate, "srun": _srun}.get(word)


def _torchrun(words: list[str]) -> list[str]:
    options, script = _split(words, _TORCHRUN_SWITCHES)
    kept = _without(options, "--nproc-per-node")
    if any(one.is_one_of("--nnodes") and one.value not in ("1", "1:1") for one in options):
        kept = ["--standalone", *_without(options, f"--nproc-per-node --standalone {_RENDEZVOUS}")]
    return ["--nproc-per-node=1", *kept, *script]


def _accelerate(words: list[str]) -> list[str]:
    options, script = _split(words, _ACCELERATE_SWITCHES)
    kept = _without(options, "--num-processes --num-machines --machine-rank --multi-gpu")
    return ["--num_processes=1", "--num_machines=1", *kept, *script]


def _srun(words: list[str]) -> list[str]:
    options, program = _split(words, _SRUN_SWITCHES)
    single = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1"]
    return [*single, *_without(options, _SRUN_COUNTS), *(one_process_command(program) or program)]


def _split(words: list[str], switches: str) -> tuple[list[Option], list[str]]:
    """Separate a launcher's options from what it runs. `switches` are the options that take no value."""
    options, at = [], 0
    while at < len(words) and words[at].startswith("-") and words[at] != "--":
        word = words[at]
        name = word.partition("=")[0].replace("_", "-") if word.startswith("--") else word[:2]
        following = words[at + 1] if at + 1 < len(words) else "-"
        takes_next = len(word) == len(name) and name not in switches.split()
        length = 2 if takes_next and not following.startswith("-") and not following.endswith(".py") else 1
        options.append(Option(name, words[at : at + length]))
        at += length
    return options, words[at:]


def _without(options: list[Option], names: str) -> list[str]:
    return [word for one in options if not one.is_one_of(names) for word in one.words]
