"""The base of every table of settings."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def with_defaults(self, **values: Any) -> Self:
        """A copy whose unset keys take the given values."""
        return self.model_copy(update={k: v for k, v in values.items() if getattr(self, k) is None})
