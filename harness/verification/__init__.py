"""Scenarios that hold an implementation to its definition, and what is made of their failures.

`verify_subject` loads on first use, so that the scenarios can be listed without torch.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .subject import verify_subject
else:

    def __getattr__(name: str) -> Any:
        if name != "verify_subject":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .subject import verify_subject

        return verify_subject


__all__ = ["verify_subject"]
