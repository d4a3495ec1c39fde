"""Rows that cannot be used: why, what helps, and when there are too many."""

import logging
from collections.abc import Sequence
from enum import StrEnum

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import literal_uri, write_parquet
from recall_spark.config.sources import Events, Source
from recall_spark.errors import InputError
from recall_spark.reading.headers import UNDECODABLE, plain_name
from recall_spark.reading.sources import is_rounded
from recall_spark.storage import remove

log = logging.getLogger(__name__)


class Problem(StrEnum):
    NO_USER = "no usable user"
    NO_ITEM = "no usable item"
    NO_ID = "no usable id"
    NO_TIME = "no usable time"
    NO_NUMBER = "no usable number to filter by"
    MIXED_TIMES = "a small number among dates"
    TOO_LONG = "more fields than columns"
    ROUNDED = "an id that a spreadsheet has rounded"
    ENCODING = "wrong encoding"


NULLS = "Blank cells and {section}.null_values are no ids."
REMEDIES = {
    Problem.NO_USER: NULLS,
    Problem.NO_ITEM: NULLS,
    Problem.NO_ID: NULLS,
    Problem.NO_TIME: (
        "Unless times are whole numbers or start with the year, set {section}.time_format, as in 'd/M/yyyy H:mm'; "
        "give a zone as an offset."
    ),
    Problem.NO_NUMBER: "{section}.at_least and {section}.at_most need numbers such as 1250 or 4.5.",
    Problem.MIXED_TIMES: "Write the whole column as dates or epoch times.",
    Problem.TOO_LONG: "Quote the fields that hold the separator, or check {section}.separator and {section}.columns.",
    Problem.ROUNDED: "Its digits are lost: export again, with the column as text.",
    Problem.ENCODING: "Set {section}.encoding.",
}


def first_problem(problems: Sequence[tuple[Column, Problem]]) -> Column:
    (condition, problem), *others = problems
    found = F.when(condition, problem.value)
    for condition, problem in others:
        found = found.when(condition, problem.value)
    return found


def damage(ids: Column) -> list[tuple[Column, Problem]]:
    """Either kind would merge different ids into one."""
    # Spark decodes text files, but takes the bytes in Parquet and in tables as they are.
    is_undecodable = ids.contains(UNDECODABLE) | ~F.is_valid_utf8(ids)
    return [(is_undecodable, Problem.ENCODING), (is_rounded(ids), Problem.ROUNDED)]


def report_rejected(section: str, source: Source, rows: DataFrame, accepted: int, folder: UPath) -> int:
    """Save and count the rows that have a `problem`, show one of each kind, and stop if they are too many."""
    write_parquet(rows.where(F.isnotnull("problem")), folder)
    saved = rows.sparkSession.read.schema(rows.schema).parquet(literal_uri(folder))
    cells = F.struct(*(F.left(name, F.lit(80)).alias(name.removeprefix("given_")) for name in rows.columns[1:]))
    kinds = (
        saved.groupBy("problem")
        .agg(F.count("*").alias("rows"), F.max(cells).alias("example"), F.bool_or(_is_header(source)).alias("header"))
        .collect()
    )
    if not kinds:
        remove(folder)
        return 0
    if any(kind.header for kind in kinds):
        raise InputError(
            f"{source.path} holds a second header with other columns, so the rows below it would be misread: "
            f"keep the files apart, and give their folder as {section}.path"
        )
    rejected = sum(kind.rows for kind in kinds)
    share = rejected / (rejected + accepted)
    message = f"{section}: {rejected:,} rows ({share:.1%}) cannot be used, and are saved in {folder}."
    for kind in sorted(kinds, key=lambda kind: (-kind.rows, kind.problem)):
        example = ", ".join(f"{name} {value!r}" for name, value in kind.example.asDict().items())
        remedy = REMEDIES[Problem(kind.problem)].format(section=section)
        message += f" {kind.rows:,} with {kind.problem}, such as {example}. {remedy}"
    if share > source.max_rejected_share:
        raise InputError(f"{message} The job stops above {section}.max_rejected_share = {source.max_rejected_share}.")
    log.warning(message)
    return rejected


def _is_header(source: Source) -> Column:
    """A row that holds one of the header's names under another column."""
    if not isinstance(source, Events):
        return F.lit(False)
    names = {f"given_{role}": plain_name(getattr(source, role)) for role in ("user", "item", "time")}
    cells = {given: F.lower(F.regexp_replace(given, r"[\s\ufeff_-]", "")) for given in names}
    moved = [cells[given] == name for given in names for other, name in names.items() if other != given]
    return F.array_contains(F.array(*moved), True)
