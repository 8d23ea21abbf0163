import shutil
from pathlib import Path

import pytest

SMALL = """\
plugins = "planted.py"
axes = { batch_size = 16 }
timing = { launches = 2, rounds = 2, batches = 2 }
verify = { scenarios = [] }
profile = { enabled = false }
"""


@pytest.fixture
def furnish():
    """Puts the planted plug-in and a small config, `small.toml`, into a folder."""

    def furnish(folder):
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("planted.py"), folder)
        (folder / "small.toml").write_text(SMALL)
        return folder

    return furnish


@pytest.fixture
def project(furnish, in_tmp_path):
    return furnish(in_tmp_path)
