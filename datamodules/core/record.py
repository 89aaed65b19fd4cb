"""What was fitted, as a typed model in memory and as plain values in a checkpoint."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """`model_validate` is the way back from `plain`."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    def plain(self) -> dict[str, Any]:
        """The fields that were set, in the types that JSON has."""
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)
