"""Declines a case where a library's class needs a package that is not there."""

from importlib import import_module

import metricbench as mb


def require_torchvision() -> None:
    try:
        import_module("torchvision")
    except (ImportError, RuntimeError, OSError) as error:  # A build for another torch fails as it loads.
        raise mb.Unsupported(
            f"the library's class needs torchvision ({error}). Install the build that matches your torch."
        ) from None
