import pytest

from metricbench import UsageError
from metricbench.store import RunWriter
from metricbench.study.folders import RESULTS, folder_to_resume, new_folder
from tests.records import make_manifest

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def stored(folder):
    RunWriter.create(folder, make_manifest()).close()
    return folder


def test_resume_finds_the_folder_that_was_made_last():
    for start in ("20260101-000000", "20260101-000001", "20260101-000001.9"):
        stored(RESULTS / f"{start}-small")
    last = stored(RESULTS / "20260101-000001.10-small")
    assert folder_to_resume(None, "small") == last


def test_resume_passes_over_a_config_whose_name_merely_ends_alike():
    stored(RESULTS / "29990101-000000-resnet18-small")
    with pytest.raises(UsageError, match='has no run of "small"'):
        folder_to_resume(None, "small")
    own = stored(new_folder("small"))
    assert folder_to_resume(None, "small") == own
