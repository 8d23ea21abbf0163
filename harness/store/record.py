"""Define the base class of all stored records."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable record. A field that is added later needs a default, so that older runs still open."""

    # JSON has no NaN or infinity; as strings they stay valid JSON and are read back as floats.
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")
