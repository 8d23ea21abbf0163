"""The tests of XLA and Horovod, which need environments of their own, and so run under `make backends-check`.

Mark such a test `backend("horovod")`. `pytest --backend horovod` runs those tests and no others, and never
skips them: if the package is missing, they fail. Without that option, all marked tests are skipped.
"""

import pytest


def pytest_addoption(parser):
    parser.addoption("--backend", choices=("xla", "horovod"), help="run only the tests of this back end")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "backend(name): needs XLA or Horovod; `make backends-check` runs these"
    )


def pytest_collection_modifyitems(config, items):
    needs = {item: marker.args[0] for item in items if (marker := item.get_closest_marker("backend"))}
    if chosen := config.getoption("backend"):
        config.hook.pytest_deselected(items=[item for item in items if needs.get(item) != chosen])
        items[:] = [item for item in items if needs.get(item) == chosen]
        return
    for item, name in needs.items():
        reason = f"needs {name} and an older torch: `make backends-check ARGS={name}` runs it"
        item.add_marker(pytest.mark.skip(reason=reason))
