import codecs
from pathlib import Path

import pytest

from metricbench import UsageError
from metricbench.config import Overrides, read, shipped

PLAIN = """\
metrics = ["accuracy", { name = "f1", average = "micro", label = "f1-micro" }]  # é
impls = ["cpu-tensor"]
[axes]
world_size = [2]
dtype = ["float16"]
"""

STUDIES = """\
metrics = ["accuracy"]
axes = { world_size = [1, 2], batch_size = 32 }
timing = { rounds = 7 }
[[study]]
metrics = [{ name = "f1", average = "micro", label = "micro" }, "mse"]
timing = { launches = 2 }
[[study]]
axes = { workload = "digits", world_size = 3 }
"""


@pytest.fixture
def write(in_tmp_path):
    def write(content):
        Path("mine.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return "mine.toml"

    return write


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("[axes]", "[Axes]").replace("world_size", "World-Size").replace("float16", "Float16"),
        PLAIN.replace("[2]", "2").replace('["cpu-tensor"]', '"cpu-tensor"'),
    ],
)
def test_a_config_means_the_same_however_it_was_saved(write, saved):
    assert read(write(saved)).config == read(write(PLAIN)).config


def test_utf_16_without_a_byte_order_mark_is_refused_with_advice(write):
    with pytest.raises(UsageError, match="Save the file as UTF-8"):
        read(write(PLAIN.encode("utf-16-le")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("metrcs = []", 'mine.toml: metrcs: no such key. Did you mean "metrics"?'),
        ("world_size = 2", "world_size: no such key here. It belongs under [axes]."),
        ('[axes]\nplugins = "a.py"', "axes.plugins: no such key here. It belongs at the top of the file"),
        ("[[study]]\ntiming = { round = 1 }", 'study[0].timing.round: no such key. Did you mean "rounds"?'),
        ("axes.world_size = [1, 0]", "axes.world_size[1]: must be at least 1, not 0."),
        ("axes.world_size = 100000", "axes.world_size[0]: must be at most 4096, not 100000."),
        ("axes.world_size = true", "must be a whole number, not True."),
        ('timing.rounds = "ten"', "timing.rounds: must be a whole number, not 'ten'."),
        ("timeout = nan", "timeout: must be a finite number"),
        (
            'axes.dtype = "half"',
            "must be 'float32', 'float64', 'float16', 'bfloat16' or 'uint8', not 'half'.",
        ),
        ("axes = 3", "axes: must be a table, not 3."),
        ("impls = []", "impls: is empty."),
        ("metrics = [3]", "metrics[0]: must be a metric's name or a table, not 3."),
        ("metrics = [{ k = 3 }]", "metrics[0]: a metric needs a name"),
        ("seed = 1\nSeed = 2", '"seed" and "Seed" are the same key.'),
        ("metrics = [\u201caccuracy\u201d]", "Use straight quotes"),
        ("axes.loader = True", "Write true and false in lower case."),
        ("metrics = [accuracy]\n", "Put text in double quotes."),
        ('plugins = "C:\\my\\a.py"', "single quotes"),
        ("timing.min_effect = 0,03", "Write a decimal point"),
        ("seed = 1\n# é".encode("cp1252"), "line 2 is not UTF-8 text."),
        pytest.param("#" * (2 << 20), "is over 1 MiB", id="huge"),
        pytest.param("a = " + "[" * 50_000, "too deeply nested", id="deep"),
    ],
)
def test_a_bad_config_is_refused_with_the_place_and_the_cause(write, content, message):
    with pytest.raises(UsageError) as caught:
        read(write(content))
    assert str(caught.value).startswith("mine.toml: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [("defualt", 'Did you mean "default"?'), ("absent.toml", "no such file"), (".", "is a folder")],
)
def test_a_config_that_is_not_there_is_named(write, name, message):
    with pytest.raises(UsageError, match=message):
        read(name)


def test_a_folder_does_not_hide_the_shipped_config_of_its_name(write):
    Path("default").mkdir()
    assert read("default").path == shipped()["default"]


def test_a_bad_flag_is_named():
    with pytest.raises(UsageError, match=r"^--world-size: must be at least 1, not 0"):
        read(None, Overrides(world_sizes=[0]))


def test_studies_inherit_what_they_leave_unset(write):
    first, second = read(write(STUDIES)).config.studies()
    assert (first.axes.world_size, first.timing.launches, first.timing.rounds) == ([1, 2], 2, 7)
    assert (second.axes.world_size, second.axes.batch_size, second.metrics[0].name) == ([3], [32], "accuracy")


def test_a_flag_picks_the_studies_that_name_its_value_and_otherwise_applies_to_all(write):
    request = read(write(STUDIES), Overrides(metrics=["f1", "r2"], workloads=["digits"], world_sizes=[4]))
    first, second = request.config.studies()
    assert [(one.label, one.params) for one in first.metrics] == [("micro", {"average": "micro"}), ("r2", {})]
    assert [one.label for one in second.metrics] == ["r2"]
    assert (first.axes.workload, second.axes.workload) == ([], ["digits"])
    assert second.axes.world_size == request.config.verify.world_size == [4]


def test_paths_in_a_config_are_relative_to_it_and_those_in_flags_to_the_working_folder(write, tmp_path):
    Path("sub").mkdir()
    Path("sub/c.toml").write_text('plugins = "a.py"\npredictions = "p.npz"')
    config = read("sub/c.toml", Overrides(plugins=["b.py", "sub/a.py"])).config
    here = tmp_path.resolve()
    assert config.plugins == [here / "sub/a.py", here / "b.py"]
    assert config.studies()[0].predictions == here / "sub/p.npz"


def test_columns_come_from_the_top_level_a_study_and_the_flags(write):
    text = 'columns = { Preds = "p", target = "y" }\n[[study]]\n[[study]]\ncolumns = { preds = "q" }'
    request = read(write(text), Overrides(columns={"target": "true class"}))
    assert [study.columns for study in request.config.study] == [
        {"preds": "p", "target": "true class"},
        {"preds": "q", "target": "true class"},
    ]
    assert request.overrides.flags() == ["--column", "target=true class"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('columns = "p"', "columns: must give a name for each input"),
        ('columns = { label = "y" }', 'columns: no input "label"'),
        ("columns = { preds = 3 }", "columns: preds must be a column's name, not 3."),
    ],
)
def test_bad_columns_are_refused(write, text, message):
    with pytest.raises(UsageError, match=f"mine.toml: {message}"):
        read(write(text))
