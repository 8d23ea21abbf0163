"""What all stored records have in common."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A field that is added later needs a default, so that older runs still open."""

    # JSON has no NaN or infinity; as strings they stay valid JSON and are read back as floats.
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")
