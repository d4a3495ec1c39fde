"""The settings that say where the input is and how to read it."""

import codecs
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from recall_spark.config.section import Section, Share
from recall_spark.errors import redact

MAX_VALUES_PER_ROW = 256


def _without_password(uri: str) -> str:
    if redact(uri) != uri:
        raise ValueError("a storage URI must not hold credentials; give them through the environment")
    return uri


def _known_encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except LookupError as error:
        raise ValueError(str(error)) from error
    return name


def _spark_pattern(pattern: str) -> str:
    """Spark would read some of these slips without a word, as other times."""
    letters = set(re.sub(r"'[^']*'", "", pattern))
    is_hour_wrong = "h" in letters and "a" not in letters
    is_month_wrong = "d" in letters and not letters & {"M", "L"}
    if letters & {"%", "Y"} or {"D", "M"} <= letters or is_hour_wrong or is_month_wrong or "y" not in letters:
        raise ValueError(
            f"{pattern!r} is not a pattern like 'd/M/yyyy H:mm:ss', where y is the year, M the month, d the day, "
            "H the hour (or h with a for AM and PM) and m the minute"
        )
    return pattern


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


Values = Annotated[list[str | bool | int | float], BeforeValidator(_as_list), Field(min_length=1)]
Location = Annotated[str, Field(min_length=1), AfterValidator(_without_password)]


class Source(Section):
    path: Location | None = None
    table: str | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    columns: list[str] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    multiline: bool | None = None
    null_values: list[str] = ["NULL", "\\N"]
    max_rejected_share: Share = 0.01

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        # With neither, the rows come from a DataFrame.
        if self.path and self.table:
            raise ValueError("set either path or table")
        return self


class Filtered(Source):
    only: dict[str, Values] = {}
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}

    @property
    def filtered(self) -> list[str]:
        """The columns that the filters look at."""
        return [*self.only, *self.at_least, *self.at_most]


class Events(Filtered):
    user: str = "user_id"
    item: str = "item_id"
    time: str = "timestamp"
    list_separator: Annotated[str, Field(min_length=1)] | None = None
    time_format: Annotated[str, AfterValidator(_spark_pattern)] | None = None
    date_partition: str | None = None
    lookback_days: PositiveInt | None = None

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
    max_values: Annotated[int, Field(ge=1, le=MAX_VALUES_PER_ROW)] | None = None

    @property
    def declared(self) -> list[str] | None:
        """The feature columns, or None where they are to be inferred."""
        kinds = (self.categorical, self.multi_valued, self.numeric, self.flags)
        return [name for kind in kinds for name in kind or []] if any(k is not None for k in kinds) else None


class Items(Features, Filtered):
    """Its filters choose what may be recommended. Every item still trains."""

    title: str | None = None
    only_listed: bool = False
