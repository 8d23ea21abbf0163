import pytest

TESTS = """
import subprocess, sys
from contextlib import suppress
import pytest

@pytest.fixture(scope="module")
def shared():
    subprocess.run([sys.executable, "-c", "open('started', 'w')"])

def test_first_user_of_a_fixture(shared): pass
def test_second_user_of_a_fixture(shared): pass

def test_that_catches_everything():
    with suppress(BaseException):
        subprocess.run([sys.executable, "-c", "open('started', 'w')"])

@pytest.mark.slow
def test_marked(): pass

def test_with_a_quick_program():
    subprocess.run(["true"], check=True)

def test_that_fails():
    assert False
"""


@pytest.mark.parametrize(("flags", "passed"), [(["--quick"], 1), pytest.param([], 5, marks=pytest.mark.slow)])
def test_quick_skips_what_starts_python_or_is_marked_and_hides_no_failure(pytester, flags, passed):
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_inprocess("-p", "tests.quick", *flags)
    result.assert_outcomes(passed=passed, skipped=5 - passed, failed=1)
    assert (pytester.path / "started").exists() == (not flags)
