"""Reads and validates what the user asked for: a TOML config, and the flags that override it.

A `Config` holds the keys of the file. A `Study` is one set of metrics, implementations and axes within it.
`Overrides` are the flags. A `Request` is the config with the flags applied, and is what the commands run:

    request = read("kernels", Overrides(world_sizes=[2]))
    request.config.studies()[0].axes.world_size   # [2]
    request.place("axes", "world_size")           # "--world-size", for an error message
"""

from .files import shipped
from .request import Overrides, Request, read
from .schema import Config, Study

__all__ = ["Config", "Overrides", "Request", "Study", "read", "shipped"]
