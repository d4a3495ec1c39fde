"""Reading a feature table."""

import logging
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recall_spark.config.sources import Features, Items
from recall_spark.errors import InputError
from recall_spark.reading.filters import is_true, passes, plain_number, unreadable_number
from recall_spark.reading.headers import UNDECODABLE, match_column
from recall_spark.reading.histories import digest
from recall_spark.reading.rejects import Problem, damage, first_problem
from recall_spark.reading.sources import CORRUPT_JSON, Rows

log = logging.getLogger(__name__)

FLAGS = "flags"
PANDAS_INDEX = "__index_level_0__"
MAX_COLUMNS = 500


@dataclass(frozen=True)
class FeatureTable:
    frame: DataFrame
    """One row an id: `id`, `title`, `available` and the struct `features`."""
    source: Features
    rows: int
    digest: str


def select_features(section: str, rows: Rows, source: Features, key: str, title: str | None) -> DataFrame:
    """Each row's id, title, availability and features, or its `problem`."""
    names = source.declared
    if names is None:
        others = {match_column(name, rows.names) for name in (key, title, CORRUPT_JSON, PANDAS_INDEX) if name}
        names = [name for at, name in enumerate(rows.names) if name.strip() and at not in others]
    names = [name for name in names if name not in (source.flags or [])]
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"the {section} table has {len(names):,} feature columns, and the limit is {MAX_COLUMNS}: "
            f"name the ones to use in {section}.categorical, {section}.multi_valued and {section}.numeric"
        )
    columns = [_as_text(rows, name, source).alias(name.strip()) for name in names]
    if source.flags:
        raised = [F.when(is_true(rows.column(name)), name) for name in source.flags]
        columns.append(F.array_compact(F.array(*raised)).alias(FLAGS))
    problems = [(rows.is_too_long, Problem.TOO_LONG), (rows.id(key).isNull(), Problem.NO_ID), *damage(rows.id(key))]
    if isinstance(source, Items):
        problems.append((unreadable_number(rows, source), Problem.NO_NUMBER))
    return rows.without_decoration().frame.select(
        rows.id(key).alias("id"),
        (rows.text(title) if title else F.lit(None)).cast("string").alias("title"),
        F.coalesce(passes(rows, source) if isinstance(source, Items) else F.lit(True), F.lit(False)).alias("available"),
        # Arrow has no struct without fields.
        F.struct(*columns or [F.lit(None).cast("string").alias(FLAGS)]).alias("features"),
        first_problem(problems).alias("problem"),
        rows.column(key).cast("string").alias("given_id"),
    )


def check_features(section: str, source: Features, frame: DataFrame) -> FeatureTable:
    """Refuse an id with two different rows, since a join would multiply its events."""
    content = F.concat_ws(" ", "title", F.to_json("features"))
    found = (
        frame.groupBy("id")
        .agg(
            F.count("*").alias("rows"),
            F.max(F.xxhash64("id", "title", "available", F.to_json("features"))).alias("hash"),
            F.bool_or(content.contains(UNDECODABLE)).alias("undecodable"),
        )
        .agg(
            F.count("*").alias("rows"),
            F.min(F.when(F.col("rows") > 1, F.col("id"))).alias("repeated"),
            F.min(F.when(F.col("undecodable"), F.col("id"))).alias("undecodable"),
            digest(F.col("hash")).alias("digest"),
        )
        .collect()[0]
    )
    if found.undecodable is not None:
        log.warning(
            "the %s row %r has text that is not %s: set %s.encoding",
            section,
            found.undecodable,
            source.encoding,
            section,
        )
    if found.repeated is not None:
        raise InputError(f"the {section} table has different rows for the id {found.repeated!r}: keep one")
    if not found.rows:
        raise InputError(f"the {section} table has no row with an id")
    return FeatureTable(frame, source, found.rows, found.digest)


def _as_text(rows: Rows, name: str, source: Features) -> Column:
    kind = rows.type(name)
    if isinstance(kind, T.BinaryType):
        return F.hex(rows.column(name))
    if isinstance(kind, T.ArrayType):
        return rows.column(name).cast("array<string>")
    may_be_numeric = source.list_separator != "," if source.declared is None else name in (source.numeric or [])
    return plain_number(rows.text(name)) if may_be_numeric else rows.text(name)
