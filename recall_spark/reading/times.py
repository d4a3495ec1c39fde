"""A column of times as numbers, whatever the machine's zone and locale."""

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recall_spark.config.sources import Events
from recall_spark.errors import InputError
from recall_spark.reading.rejects import Problem
from recall_spark.reading.sources import Rows, is_rounded

# Epoch seconds stay below the first bound until the year 5138; finer units pass theirs in 1973.
UNITS_PER_SECOND = ((1e11, 1.0), (1e14, 1e3), (1e17, 1e6), (float("inf"), 1e9))
# Below this, which is also in 1973, a number is a position, a spreadsheet's day or a date like 20270102.
EARLIEST_EPOCH = 1e8
YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"


def read_time(rows: Rows, events: Events) -> Column:
    """Calendar times as epoch seconds, and numbers as they are."""
    column, kind = rows.column(events.time), rows.type(events.time)
    if isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType):
        return column.cast("timestamp").cast("double")
    if not isinstance(kind, T.StringType | T.NumericType):
        raise InputError(f"events.time: column {events.time!r} holds {kind.simpleString()}, not times")
    text = F.trim(column.cast("string"))
    if events.time_format:
        return F.try_to_timestamp(text, F.lit(events.time_format)).cast("double")
    if isinstance(kind, T.NumericType):
        return column.cast("double")
    # A failed cast costs an exception, so each text first meets the one cast that its shape suggests.
    is_iso = (F.instr(text, "-") == 5) & (F.octet_length(text) >= len("2027-1-2"))
    # Java reads BST as Bangladesh's time, and these others name several zones too.
    has_unclear_zone = text.endswith("ST") & text.rlike("(?<![A-Z])[ABCI]ST$")
    usual = F.when(is_iso, _calendar(text)).when(~is_rounded(text), text.try_cast("double"))
    return F.when(~has_unclear_zone, F.coalesce(usual, _calendar(_as_iso(text))))


def in_seconds(number: Column) -> Column:
    """Epoch times of any unit as seconds, and null for what is not finite. Other numbers keep their order."""
    return F.coalesce(*(F.when(F.abs(number) < bound, number / units) for bound, units in UNITS_PER_SECOND))


def may_mix_kinds(summary: Row) -> bool:
    return bool(summary.events) and summary.first_time < EARLIEST_EPOCH <= summary.last_time


def mixes_kinds(events: DataFrame) -> bool:
    """Whether dates stand beside numbers that are too small to be epoch times."""
    is_date = F.trim("given_time").rlike(YEAR_FIRST)
    found = events.where(F.isnull("problem")).agg(F.bool_or(is_date), F.bool_or(_is_small_number())).collect()[0]
    return all(found)


def reject_small_numbers(events: DataFrame) -> DataFrame:
    return events.withColumn("problem", F.coalesce("problem", F.when(_is_small_number(), Problem.MIXED_TIMES.value)))


def _is_small_number() -> Column:
    return (F.col("time") < EARLIEST_EPOCH) & ~F.trim("given_time").rlike(YEAR_FIRST)


def _calendar(text: Column) -> Column:
    return text.try_cast("timestamp").cast("double")


def _as_iso(text: Column) -> Column:
    """Only dates that start with the year, since day and month are never guessed."""
    dashed = F.regexp_replace(text, YEAR_FIRST, "$1-$2-$3")
    with_seconds = F.regexp_replace(dashed, r"([T ]\d\d?:\d\d)(?= ?[A-Z+-])", "$1:00")
    return F.when(text.rlike(YEAR_FIRST), F.regexp_replace(with_seconds, r"(:\d\d),(\d)", "$1.$2"))
