"""The settings that say where the input is and how to read it."""

import codecs
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from recall_spark.config.section import Section, Share
from recall_spark.errors import redact


def _without_password(uri: str) -> str:
    if redact(uri) != uri:
        raise ValueError("a storage URI must not hold credentials; give them through the environment")
    return uri


def _known_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError as error:
        raise ValueError(str(error)) from error
    return name


Location = Annotated[str, Field(min_length=1), AfterValidator(_without_password)]


class Source(Section):
    path: Location | None = None
    table: str | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    columns: list[str] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("set either path or table")
        return self


class Events(Source):
    user: str = "user_id"
    item: str = "item_id"
    time: str = "timestamp"
    list_separator: Annotated[str, Field(min_length=1)] | None = None
    only: dict[str, list[str | int]] = {}
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    multiline: bool = False
    time_format: str | None = None
    date_partition: str | None = None
    lookback_days: PositiveInt | None = None
    max_rejected_share: Share = 0.01

    @model_validator(mode="after")
    def _three_columns(self) -> Self:
        if len({self.user, self.item, self.time}) < 3:
            raise ValueError("user, item and time must name three different columns")
        return self


class Features(Source):
    id: str | None = None
    categorical: list[str] | None = None
    multi_valued: list[str] | None = None
    numeric: list[str] | None = None
    flags: list[str] | None = None
    list_separator: Annotated[str, Field(min_length=1)] = "|"
    max_values: Annotated[int, Field(ge=1, le=256)] = 32

    @property
    def declared(self) -> list[str] | None:
        """The feature columns, or None where they are to be inferred."""
        kinds = (self.categorical, self.multi_valued, self.numeric, self.flags)
        return [name for kind in kinds for name in kind or []] if any(k is not None for k in kinds) else None


class Items(Features):
    title: str | None = None
    only_listed: bool = False
