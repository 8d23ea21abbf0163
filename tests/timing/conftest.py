import pytest

from tests.timing.cases import PLANTED


@pytest.fixture(scope="session")
def planted(launcher_with):
    return launcher_with(PLANTED)
