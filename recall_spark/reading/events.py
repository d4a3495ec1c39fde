"""From raw rows to events: a user, an item and a time, or the reason why a row is none."""

from datetime import UTC, datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recall_spark.config.sources import Events
from recall_spark.reading.filters import passes, unreadable_number
from recall_spark.reading.rejects import Problem, damage, first_problem
from recall_spark.reading.sources import Rows
from recall_spark.reading.times import in_seconds, read_time

GIVEN = ("given_user", "given_item", "given_time")


def select_events(rows: Rows, events: Events, period: tuple[float | None, float | None], many_files: bool) -> DataFrame:
    """The rows of the job's period, each with its place in the source and its `problem`, if it has one."""
    start, end = period
    is_unreadable = unreadable_number(rows, events)
    if events.filtered:
        wanted = passes(rows, events) | is_unreadable | rows.is_too_long
        # A line that is cut short has nothing to be judged by, and must be counted.
        is_cut = rows.column(events.time).isNull() & rows.column(events.filtered[0]).isNull()
        rows = rows.where(wanted | is_cut if rows.width else wanted)
    if events.date_partition:
        rows = rows.where(_in_period(rows.column(events.date_partition), start, end))
    rows = rows.one_row_for_each(events.item, events.list_separator)
    names = (events.user, events.item, events.time)
    frame = rows.frame.select(
        rows.id(events.user).alias("user_id"),
        rows.id(events.item).alias("item_id"),
        read_time(rows, events).alias("time"),
        *(rows.column(name).cast("string").alias(given) for name, given in zip(names, GIVEN, strict=True)),
        (F.input_file_name() if many_files and rows.from_files else F.lit("")).alias("file"),
        (F.input_file_block_start() if rows.from_files else F.lit(0).cast("bigint")).alias("block"),
        F.monotonically_increasing_id().alias("row"),
        first_problem([(rows.is_too_long, Problem.TOO_LONG), (is_unreadable, Problem.NO_NUMBER)]).alias("problem"),
    )
    # In a step of its own, so that the text is parsed once.
    frame = frame.withColumn("time", in_seconds(F.col("time")))
    user, item, time = F.col("user_id"), F.col("item_id"), F.col("time")
    problems = [(user.isNull(), Problem.NO_USER), (item.isNull(), Problem.NO_ITEM), (time.isNull(), Problem.NO_TIME)]
    for name, column in ((events.user, user), (events.item, item)):
        problems += damage(column) if rows.id_type(name) == "string" else []
    if end is not None:
        in_period = (time < end) & (time >= start) if start is not None else time < end
        frame = frame.where(time.isNull() | F.col("problem").eqNullSafe(Problem.TOO_LONG.value) | in_period)
    return frame.withColumn("problem", F.coalesce("problem", first_problem(problems)))


def _in_period(partition: Column, start: float | None, end: float | None) -> Column:
    digits = F.regexp_replace(partition.cast("string"), r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
    day, wanted = digits.try_cast("date"), F.lit(True)
    if start is not None:
        wanted &= day >= datetime.fromtimestamp(start, UTC).date()
    if end is not None:
        wanted &= day < datetime.fromtimestamp(end, UTC).date()
    # A partition that is not a date is read, and its events are judged by their own times.
    return F.coalesce(wanted, F.lit(True))
