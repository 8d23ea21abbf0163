from tests.gate.project import plugin
from tests.program import metricbench


def test_the_exit_code_tells_a_regression_from_a_base_that_cannot_be_used(project, capsys):
    project.only_timed_cases()
    project.commit({"mine.py": "import no_such_module"})
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": plugin(seconds="1.1")})
    for base, message in (("nowhere", "neither a folder nor a commit"), ("HEAD^", "no_such_module")):
        assert metricbench("check", "gate.toml", "--base", base) == 2
        assert message in capsys.readouterr().err
    assert not (project.root / "results").exists()
    assert metricbench("check", "gate.toml", "--base", "HEAD") == 1
    assert "Failed against HEAD" in capsys.readouterr().out
    (folder,) = (project.root / "results").iterdir()
    assert {file.name for file in folder.iterdir()} == {"base", "new", "summary.md", "junit.xml", "gate.json"}
