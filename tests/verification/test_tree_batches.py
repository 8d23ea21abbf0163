"""Running, shrinking and reproducing work on a batch of any structure, here strings and dictionaries."""

import math
import subprocess
import sys
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from metricbench.inputs.batch import Rows, concatenate
from metricbench.judge.expectation import Expectation
from metricbench.launch import RankPool
from metricbench.store import Contender, MetricSpec, Subject
from metricbench.verification.expected import Expecter
from metricbench.verification.program import Build, Compute, InputMode, Program, Update
from metricbench.verification.reproducers import Reproducers
from metricbench.verification.runners import ProgramRunner
from metricbench.verification.scenarios import DrawnSource
from metricbench.verification.shrinking import shrink

PLUGIN = """
import metricbench as mb


@mb.implementation("letters", name="sound")
class Letters(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {"total": mb.State(0.0)})

    def update(self, words, details):
        for word, weight, found in zip(words, details["weight"], details["found"]):
            self.add(total=self.length(word) * weight + found["boxes"].sum())

    def length(self, word):
        return len(word)

    def finish(self, state):
        return state["total"]


@mb.implementation("letters", name="counts-bytes")
class CountsBytes(Letters):
    def length(self, word):
        return len(word.encode())


@mb.implementation("letters", name="clears-boxes")
class ClearsBoxes(Letters):
    def update(self, words, details):
        super().update(words, details)
        details["found"][-1]["boxes"].zero_()
"""

WORDS = ["one", "two", "three", "naïve", "five", "six"]
DATASET = (
    WORDS,
    {
        "weight": np.arange(1, 7, dtype=np.float32),
        "found": [{"boxes": np.ones((count, 4), np.float32)} for count in (1, 0, 3, 2, 1, 2)],
    },
)


class LettersReference:
    definition = SimpleNamespace(reference=True, flat_rows=False)

    def __call__(self, batches, params, dtype):
        words, details = batches[0].expand()
        boxes = sum(found["boxes"].sum() for found in details["found"])
        return Expectation(np.dot(list(map(len, words)), details["weight"]) + boxes)


def program(mode="as_given"):
    rows = Rows.of(DATASET, [1, 2, 1, 1, 3, 1])
    updates = [Update(rank, rows.select(slice(rank, None, 2)), mode=mode) for rank in (0, 1)]
    return Expecter(LettersReference()).attach(
        Program(2, (Build({}), *updates, Compute()), DrawnSource(LettersReference.definition, {}, 0))
    )[0]


def subject(impl):
    metric = MetricSpec(name="letters", label="letters")
    return Subject(metric=metric, contender=Contender(label=impl, impl=impl), device="cpu")


@pytest.fixture(scope="module")
def ranks(launcher_with, tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "letters.py"
    plugin.write_text(PLUGIN)
    with RankPool() as pool:
        yield pool, launcher_with(plugin)


def test_rows_are_cut_repeated_and_joined_whatever_holds_them():
    rows = Rows.of(DATASET, [1, 2, 1, 1, 3, 1])
    words, details = concatenate([rows.select([3, 1]).expand(), rows.select([4]).listed()])
    assert (len(rows), words) == (9, ["naïve", "two", "two", "five"])
    assert details["weight"].tolist() == [4, 2, 2, 5]
    assert [len(found["boxes"]) for found in details["found"]] == [2, 0, 0, 1]


_NOT_FOR_TREES = ("refused", "on_busy", "channels_last", "cropped", "without_lists")


@pytest.mark.parametrize("mode", [one for one in get_args(InputMode) if not one.startswith(_NOT_FOR_TREES)])
def test_a_sound_metric_passes_in_every_input_mode(ranks, mode):
    outcome = ProgramRunner(*ranks, subject("sound")).run(program(mode))
    assert (outcome.status, outcome.reason, outcome.error) == ("pass", "", 0.0)


def test_a_change_to_a_nested_tensor_is_noticed(ranks):
    outcome = ProgramRunner(*ranks, subject("clears-boxes")).run(program())
    assert outcome.reason == "on rank 0, update() changed the caller's tensor, argument 2"


def test_a_fault_is_shrunk_to_its_row_and_reproduced_from_a_file(ranks, tmp_path, monkeypatch):
    monkeypatch.setattr("metricbench.verification.reproducers.literals._LONGEST_LITERAL", 10)
    runner = ProgramRunner(*ranks, subject("counts-bytes"))

    def attempt(candidate):
        candidate, _ = Expecter(LettersReference()).attach(candidate)
        return candidate and (outcome := runner.run(candidate)).failed and outcome

    small = shrink(runner.run(program()), attempt, math.inf)
    assert [update.rows.expand()[0] for update in small.program.updates] == [["naïve"]]

    files = Reproducers(ranks[1], subject("counts-bytes")).write("fault.py", "even", small, small.reason)
    assert set(files) == {"fault.py", "fault.pt"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    ended = subprocess.run([sys.executable, tmp_path / "fault.py"], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (
        1,
        "rank 0: got 32.0, expected 28.0 (the relative error is 0.143, above the tolerance of 0.0001)\n",
    ), ended.stderr
