import re
from pathlib import Path

import pytest

from metricbench.verification.scenarios import NAMES


def marked(arguments, name="test_mine", body="pass"):
    return f"\n@pytest.mark.metricbench({arguments})\ndef {name}(metric_verdicts):\n    {body}\n"


def test_an_unused_plugin_imports_nothing_heavy(pytester):
    pytester.makepyfile("""
        import sys

        def test_unrelated():
            assert "metricbench.pytest_plugin" in sys.modules
            assert not {"torch", "numpy", "pydantic", "rich", "metricbench.plugins"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)


def test_there_is_one_test_a_scenario(project):
    result = project(marked('plugins="sound.py"'), "--collect-only", "-q")
    assert [line for line in result.outlines if "::" in line] == [
        f"test_mine.py::test_mine[{name}]" for name in NAMES
    ]


def test_a_sound_metric_passes_and_what_cannot_run_is_skipped(project):
    arguments = 'plugins="sound.py", world_sizes=2, scenarios=["even", "no-group", "subgroup"]'
    body = "assert [(one.impl, one.world_size) for one in metric_verdicts] == [('sound', 2)]"
    result = project(marked(arguments, body=body), "-rs")
    result.assert_outcomes(passed=1, skipped=2)
    result.stdout.fnmatch_lines(["SKIPPED*does not take a process group*"])
    result.stdout.fnmatch_lines(["SKIPPED*does not apply*"])


def test_a_fault_fails_its_scenario_with_the_values_and_a_reproducer(project):
    result = project(
        marked('plugins="mean_of_means.py", world_sizes=2'), "-k", "uneven-rows or compute-twice"
    )
    assert result.parseoutcomes()["failed"] >= 1
    result.stdout.fnmatch_lines(
        [
            "*test_mine[[]uneven-rows[]]*",
            "wrong  mean-of-means  mae  2 ranks, uneven-rows",
            "*rank 0 got *rank 1 got *the expected value is *",
            "       reproduce: python *.py",
            "*Captured *.py call*",
        ]
    )
    command = next(line for line in result.outlines if line.startswith("       reproduce:"))
    assert Path(command.split()[-1]).is_file()


def test_a_known_failure_is_an_xfail_and_a_mended_one_is_pointed_out(project):
    common = 'world_sizes=2, scenarios="uneven-rows"'
    result = project(
        marked(f'plugins="mean_of_means.py", allow_failures="*/mae/uneven-rows", {common}', "test_known")
        + marked(f'plugins="sound.py", allow_failures=["sound/mae/uneven-rows"], {common}', "test_mended")
    )
    result.assert_outcomes(xfailed=1, passed=1)
    result.stdout.fnmatch_lines(['*"sound/mae/uneven-rows" no longer fails*'])


def test_each_module_verifies_the_class_that_it_registers(project, pytester):
    test = marked('world_sizes=2, scenarios="even"')
    pytester.makepyfile(test_other=f"import pytest\n{(pytester.path / 'unmerged.py').read_text()}{test}")
    result = project((pytester.path / "sound.py").read_text() + test)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED test_other.py::test_mine[[]even[]]*"])


def test_paths_are_relative_to_the_test_file(project, pytester):
    pytester.makefile(".toml", **{"deep/mine": 'plugins = ["../sound.py"]\nimpls = ["sound"]'})
    source = "import pytest" + marked('"mine.toml", world_sizes=1, scenarios="even"')
    pytester.makepyfile(**{"deep/test_deep": source})
    project("").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('plugin="sound.py"', 'the marker has no argument "plugin". Did you mean "plugins"?'),
        ('"mae", "sound"', "the marker takes only a config*"),
        ('plugins="sound.py", scenarios="evn"', 'scenarios: no scenario "evn". Did you mean "even"?'),
        ('plugins="sound.py", world_sizes=0', "world_sizes is 0*"),
        ('plugins="sound.py", scenarios=[]', "scenarios is *"),
        ("plugins=[3]", "plugins must be a path, not 3."),
        ('allow_failures="a/b/c/d"', "allow_failures*is not impl/metric/scenario*"),
        ('plugins="sond.py", scenarios="even"', "*sond.py: no such plug-in file."),
        ('plugins="sound.py", impls="sond", scenarios="even"', 'impls: no implementation "sond". Did you*'),
        ('plugins="sound.py", metrics="mse", scenarios="even"', "no implementation of mse of yours*"),
        ('scenarios="even"', "no implementation of yours is registered*"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_an_error_and_never_a_pass(project, arguments, message):
    result = project(marked(arguments))
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"metricbench: {message}"])


def test_a_marker_without_the_fixture_is_an_error(project):
    result = project('@pytest.mark.metricbench(plugins="sound.py")\ndef test_mine():\n    pass')
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*would verify nothing. Give it the argument metric_verdicts."])


def test_the_manual_s_examples_pass(project, pytester):
    manual = Path(__file__).parents[2] / "docs" / "pytest.md"
    blocks = re.findall(r"```python\n(.*?)```", manual.read_text(), re.DOTALL)
    pytester.makepyfile(my_metrics=(pytester.path / "sound.py").read_text().replace('"sound"', '"mine"'))
    pytester.makepyfile(**{f"test_example_{index}": block for index, block in enumerate(blocks)})
    project("", "-k", "no-group or speed", "--benchmark-disable").assert_outcomes(passed=4)


NOISY = """
import torch
import metricbench as mb

@mb.batches("noise")
def batches():
    return [(torch.ones(4),), (torch.zeros(4),)]

@mb.implementation("noise", name="noisy")
class Noisy:
    def __init__(self, ctx): pass
    def reset(self): pass
    def update(self, values): pass
    def compute(self): return torch.rand(())
"""


def test_a_metric_whose_value_is_random_is_never_green(project):
    benchmark = 'def test_speed(metric_benchmark): metric_benchmark("noise", "noisy", launches=1, rounds=1)'
    result = project(NOISY + marked('world_sizes=1, scenarios="even"') + f"\n{benchmark}\n", "-rs")
    result.assert_outcomes(failed=1, skipped=1)
    result.stdout.fnmatch_lines(
        ["No value could be compared*", "SKIPPED*These metrics give random values*noisy noise."]
    )
