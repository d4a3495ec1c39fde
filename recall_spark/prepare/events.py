"""From raw rows to events: a user, an item and a time, or the reason why a row is none."""

from datetime import UTC, datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recall_spark.config.sources import Events
from recall_spark.errors import InputError
from recall_spark.prepare.sources import UNDECODABLE, Rows

# Epoch seconds stay below the first bound until the year 5138; finer units pass theirs in 1973.
UNITS_PER_SECOND = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))


def select_events(rows: Rows, events: Events, period: tuple[float | None, float | None], many_files: bool) -> DataFrame:
    """The rows of the job's period, each with its place in the source and its `problem`, if it has one."""
    start, end = period
    frame = rows.frame.where(_is_wanted(rows, events))
    if events.date_partition:
        frame = frame.where(_in_period(rows.column(events.date_partition), start, end))
    rows = Rows(frame, rows.names).one_row_for_each(events.item, events.list_separator)
    given = [rows.column(name).cast("string") for name in (events.user, events.item, events.time)]
    frame = rows.frame.select(
        rows.id(events.user).alias("user_id"),
        rows.id(events.item).alias("item_id"),
        _seconds(rows, events).alias("time"),
        *(column.alias(f"given_{name}") for column, name in zip(given, ("user", "item", "time"), strict=True)),
        (F.input_file_name() if many_files else F.lit("")).alias("file"),
        F.input_file_block_start().alias("block"),
        F.monotonically_increasing_id().alias("row"),
    )
    time = F.col("time")
    is_blank = F.trim(F.concat_ws("", "given_user", "given_item", "given_time")) == ""
    in_period = (time >= (start if start is not None else float("-inf"))) & (time < (end or float("inf")))
    problem = (
        F.when(F.col("user_id").isNull(), "no usable user")
        .when(F.col("item_id").isNull(), "no usable item")
        .when(time.isNull(), "no usable time")
        .when(F.col("user_id").contains(UNDECODABLE) | F.col("item_id").contains(UNDECODABLE), "wrong encoding")
    )
    return frame.where(F.coalesce(in_period, ~is_blank)).withColumn("problem", problem)


def _is_wanted(rows: Rows, events: Events) -> Column:
    wanted = F.lit(True)
    for name, values in events.only.items():
        wanted &= F.trim(rows.column(name).cast("string")).isin([str(value) for value in values])
    for name, least in events.at_least.items():
        wanted &= rows.column(name).try_cast("double") >= least
    for name, most in events.at_most.items():
        wanted &= rows.column(name).try_cast("double") <= most
    return wanted


def _seconds(rows: Rows, events: Events) -> Column:
    """Calendar times as epoch seconds. Other numbers keep their order."""
    column, kind = rows.column(events.time), rows.type(events.time)
    if isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType):
        return column.cast("timestamp").cast("double")
    if not isinstance(kind, T.StringType | T.NumericType):
        raise InputError(f"events.time: column {events.time!r} holds {kind.simpleString()}, not times")
    text = F.trim(column.cast("string"))
    if events.time_format:
        return F.try_to_timestamp(text, F.lit(events.time_format)).cast("double")
    number = column.try_cast("double")
    divisor = F.coalesce(*(F.when(number >= bound, units) for bound, units in UNITS_PER_SECOND), F.lit(1.0))
    # Only dates that start with the year, since day and month are never guessed.
    calendar = F.when(text.rlike(r"^\d{4}[-/]\d\d?[-/]\d"), F.regexp_replace(text, r"(?<=\d)/(?=\d)", "-"))
    finite = F.when(F.abs(number) < float("inf"), number / divisor)
    return F.coalesce(finite, calendar.try_cast("timestamp").cast("double"))


def _in_period(partition: Column, start: float | None, end: float | None) -> Column:
    digits = F.regexp_replace(partition.cast("string"), r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
    day, wanted = digits.try_cast("date"), F.lit(True)
    if start is not None:
        wanted &= day >= datetime.fromtimestamp(start, UTC).date()
    if end is not None:
        wanted &= day < datetime.fromtimestamp(end, UTC).date()
    # A partition that is not a date is read, and its events are judged by their own times.
    return F.coalesce(wanted, F.lit(True))
