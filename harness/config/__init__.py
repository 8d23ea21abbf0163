"""What was asked for: a TOML file, and the flags that override it."""

from .files import shipped
from .request import Overrides, Request, read
from .schema import Config, Study

__all__ = ["Config", "Overrides", "Request", "Study", "read", "shipped"]
