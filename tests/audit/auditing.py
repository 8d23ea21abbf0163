"""Audits the scripts in scripts/, and finds a metric's verdicts by the comment on the line that builds it."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

import metricbench as mb
from metricbench.audit.events import FOLDER_VARIABLE
from tests.audit.scripts import data
from tests.program import metricbench

SCRIPTS = Path(__file__).with_name("scripts")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
PREDICTED, LABELS = data.model(data.FEATURES).argmax(1).numpy(), data.LABELS.numpy()
LOSSES = torch.nn.functional.cross_entropy(data.model(data.FEATURES), data.LABELS, reduction="none")
PADDED = [*range(data.ROWS), 0]
"""The rows that DistributedSampler gives to 2 ranks."""


@dataclass
class Audit:
    code: int
    run: mb.Run
    output: str
    """What the script printed."""
    script: Path

    def verdicts(self, comment):
        lines = self.script.read_text().splitlines()
        (line,) = (number for number, text in enumerate(lines, 1) if text.endswith(f"# {comment}"))
        return [one for one in self.run.records.verdicts if one.metric.endswith(f"{self.script.name}:{line}")]

    @property
    def values(self):
        """The verdicts on computed values, without those on reported numbers."""
        return [one for one in self.run.records.verdicts if not one.line]

    def numbers(self, label):
        return [one for one in self.run.records.verdicts if one.line and one.metric == label]

    def number(self, label):
        (only,) = self.numbers(label)
        return only

    def verdict(self, comment):
        (only,) = self.verdicts(comment)
        return only


def audit(folder, launcher, script, *arguments, flags=()):
    command = shlex.join([*launcher, str(script), *arguments])
    return _audit(folder, script, f"{command} > output.txt", flags)


def audit_with_reruns(folder, script, command, one_process):
    """The last run copies the first one's logs, which saves starting a heavy framework's ranks again."""
    first = f'ln -s "${FOLDER_VARIABLE}" first && {shlex.join(command)} > output.txt'
    shell = f'if [ -L first ]; then cp -r first/. "${FOLDER_VARIABLE}"; else {first}; fi'
    alone = shlex.join(["env", "-C", str(folder), *one_process])
    return _audit(folder, script, shell, ["--rerun", "--one-process", alone])


def _audit(folder, script, shell, flags):
    output, shell = folder / "output.txt", f"cd {shlex.quote(str(folder))} && {shell}"
    code = metricbench("audit", "--out", str(folder / "run"), *flags, "--", "sh", "-c", shell)
    return Audit(code, mb.load(folder / "run"), output.read_text(), script)
