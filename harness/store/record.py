"""Define the base class of all stored records."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ..text import encodable


class Record(BaseModel):
    """An immutable record. A field that is added later needs a default, so that older runs still open."""

    # JSON has no NaN or infinity; as strings they stay valid JSON and are read back as floats.
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    def as_stored(self) -> Self:
        """Return the record as it will be read back: with lone surrogates escaped, since JSON has none."""
        return self.model_validate(_encodable(self.model_dump()))


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return encodable(value) if isinstance(value, str) else value
