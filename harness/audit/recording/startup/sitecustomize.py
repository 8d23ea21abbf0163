"""Starts the recording of `metricbench audit`, and then runs the sitecustomize module that it hides."""

import importlib.util
import sys
from pathlib import Path

sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]

# The command may also start the Python of another environment, which must go on working.
if importlib.util.find_spec("metricbench"):
    from metricbench.audit.recording.hooks import install

    install()

_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = _this
