"""Runs whose files were cut short, emptied or deleted, in both formats."""

import json
import shutil
from pathlib import Path

import pytest

import metricbench as mb
from metricbench.store import FORMAT_VERSION, Records, RunWriter
from tests.program import metricbench
from tests.records import make_manifest, verdict

RELEASED = Path(__file__).parents[1] / "fixtures/format-1"
REFERENCE = Path(__file__).parents[2] / "results/reference"
FILES = ("verdicts.jsonl", "samples.jsonl", "profiles.jsonl")


@pytest.fixture
def format_1(tmp_path):
    """A whole, finished run. Its failures are allowed, so that nothing but a loss can keep it from `ok`."""
    copy = Path(shutil.copytree(RELEASED, tmp_path / "released"))
    stored = [json.loads(line) for line in (copy / FILES[0]).read_text().splitlines()]
    (copy / FILES[0]).write_text("".join(json.dumps(one | {"allowed": True}) + "\n" for one in stored))
    files = {one["reproducer"]: b"pass\n" for one in stored if "reproducer" in one}
    (copy / "reproducers").mkdir()
    for name, content in files.items():
        (copy / name).write_bytes(content)
    return copy


@pytest.fixture
def folder(format_1, tmp_path):
    """The same run in today's format."""
    run = mb.load(format_1)
    run.records.files = {f"reproducers/{file.name}": b"pass\n" for file in format_1.glob("reproducers/*")}
    manifest = run.manifest.model_copy(update={"format_version": FORMAT_VERSION, "notes": []})
    with RunWriter.create(tmp_path / "new", manifest) as writer:
        writer.append(run.records)
        writer.finish("finished")
    return writer.folder


def cuts(content):
    """Every line's start, and a place within every line."""
    start = 0
    for line in content.splitlines(keepends=True):
        yield from (content[:start], content[: start + len(line) // 2])
        start += len(line)


def drop_last_line(file):
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))


def by_key(records):
    return {(type(record), record.key): record for record in records}


@pytest.mark.parametrize("journal", ["kept", "deleted"])
@pytest.mark.parametrize("name", FILES)
def test_every_cut_is_noticed(folder, name, journal):
    if journal == "deleted":
        (folder / "journal.jsonl").unlink()
    assert mb.load(folder).ok
    for content in cuts((folder / name).read_bytes()):
        (folder / name).write_bytes(content)
        run = mb.load(folder)
        assert (run.ok, run.manifest.state) == (False, "damaged"), len(content)
    (folder / name).unlink()
    assert not mb.load(folder).ok


@pytest.mark.parametrize("name", FILES)
def test_reopening_leaves_to_be_done_every_task_that_lost_a_record(folder, name, tmp_path):
    whole = mb.load(folder)
    for number, content in enumerate(list(cuts((folder / name).read_bytes()))[::5]):
        copy = Path(shutil.copytree(folder, tmp_path / str(number)))
        (copy / name).write_bytes(content)
        with RunWriter.reopen(copy, whole.manifest) as writer:
            kept = by_key(mb.load(copy).records)
            assert sum(whole.tasks.whole[task] for task in writer.done()) == len(kept)
            rest = ([one for one in part if (type(one), one.key) not in kept] for part in parts(whole))
            writer.append(Records(*rest))
            writer.finish("finished")
        again = mb.load(copy)
        assert (again.ok, again.manifest.format_version) == (True, 2)
        assert by_key(again.records) == by_key(whole.records)


def parts(run):
    return run.records.verdicts, run.records.timings, run.records.profiles


@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_text("")])
def test_a_lost_reproducer_is_redone_and_does_not_prevent_a_comparison(folder, lose, tmp_path):
    whole = mb.load(shutil.copytree(folder, tmp_path / "whole"))
    lose(folder / "reproducers/local-mse-even.py")
    assert not mb.load(folder).ok
    assert metricbench("compare", str(whole.path), str(folder)) == 0
    with RunWriter.reopen(folder, whole.manifest) as writer:
        assert whole.tasks.whole.keys() - writer.done() == {"verifying ('mse', 'local')"}


@pytest.mark.slow
def test_a_run_that_lost_records_is_incomplete_and_is_refused_on_either_side(folder, tmp_path, capsys):
    whole = str(shutil.copytree(folder, tmp_path / "whole"))
    drop_last_line(folder / "verdicts.jsonl")
    assert [metricbench("compare", *runs) for runs in ((whole, str(folder)), (str(folder), whole))] == [2, 2]
    loss = "has lost records of verifying ('mse', 'raises'). The same command with --resume redoes"
    assert capsys.readouterr().err.count(loss) == 2
    assert metricbench("report", str(folder)) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert (loss in shown, "Incomplete." in shown, "Passed." in shown) == (True, True, False)
    assert "has lost records" in (folder / "report/index.html").read_text()


def test_an_earlier_pass_cannot_stand_in_for_a_lost_failure(tmp_path):
    with RunWriter.create(tmp_path, make_manifest()) as writer:
        writer.append(Records([verdict(), verdict(scenario="ties")]))
    drop_last_line(tmp_path / "verdicts.jsonl")
    with RunWriter.reopen(tmp_path, writer.manifest) as writer:
        writer.append(Records([verdict(scenario="ties"), verdict(status="wrong")]))
        writer.finish("finished")
    drop_last_line(tmp_path / "verdicts.jsonl")
    assert mb.load(tmp_path).manifest.state == "damaged"


def test_the_reference_run_is_whole():
    assert mb.load(REFERENCE).ok


def test_a_run_of_format_1_says_that_it_cannot_be_checked_whatever_its_folder_is_called(format_1):
    run = mb.load(format_1.rename(format_1.with_name("base")))
    assert (run.ok, run.manifest.state, len(run.tasks.whole)) == (True, "finished", 12)
    assert "completeness cannot be checked" in run.manifest.notes[-1]


@pytest.mark.parametrize("name", [*FILES, "reproducers/local-mse-even.py"])
def test_a_torn_last_line_or_an_empty_reproducer_shows_in_format_1(format_1, name):
    file = format_1 / name
    file.write_bytes(file.read_bytes()[:-5])
    run = mb.load(format_1)
    assert (run.ok, run.manifest.state) == (False, "damaged")
