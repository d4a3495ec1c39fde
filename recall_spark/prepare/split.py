"""Where each history's validation and test events start."""

import math

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recall_spark.config.settings import Split
from recall_spark.tables.manifests import Cutoffs

SAMPLED_TIMES = 200_000
# With fewer, halving might leave no test event.
FEWEST_TO_HALVE = 20


def count_times(histories: DataFrame, events: int) -> DataFrame:
    """How many targets fall on each time, in a sample that no partitioning changes."""
    targets = histories.select("user_id", F.posexplode("times").alias("position", "time")).where("position > 0")
    is_sampled = F.pmod(F.xxhash64("user_id", "position"), F.lit(math.ceil(events / SAMPLED_TIMES))) == 0
    return targets.where(is_sampled).groupBy("time").count()


def choose_cutoffs(times: np.ndarray, split: Split, after: float | None) -> Cutoffs:
    """Hold out the latest shares of the sorted times, but none up to `after` while there are later ones.

    Events at one time stay together, unless times are so coarse that this would leave no validation events.
    """
    is_limited = after is not None and times[-1] > after
    first = int(np.searchsorted(times, after, side="right")) if after is not None and is_limited else 0
    shares = split.validation_share + split.test_share
    held_out = min(len(times) * shares, len(times) - first)
    test_start = int(np.searchsorted(times, times[-math.ceil(held_out * split.test_share / shares)]))
    validation_start = max(first, test_start - math.ceil(held_out * split.validation_share / shares))
    if not is_limited and times[validation_start] == times[0]:
        validation_start = test_start
    halved = validation_start == test_start and len(times) - test_start >= FEWEST_TO_HALVE
    return Cutoffs(validation=times[validation_start], test=times[test_start], halved=halved)


def mark_split(histories: DataFrame, cutoffs: Cutoffs | None) -> DataFrame:
    """Add `validation_start` and `test_start`: by time, or without cutoffs by leaving the last events out."""
    if cutoffs is None:
        starts = [F.greatest(F.size("items") - held_out, F.lit(1)) for held_out in (2, 1)]
    else:
        starts = [events_before(cutoffs.validation), events_before(cutoffs.test)]
        if cutoffs.halved:
            starts[1] = F.shiftright(starts[0] + F.size("items") + F.pmod(F.hash("user_id"), F.lit(2)), 1)
    return histories.withColumns(dict(zip(("validation_start", "test_start"), starts, strict=True)))


def segment_number(position: str) -> Column:
    """Which of SEGMENTS the event at a position of a user's history is in."""
    validation, test = ((F.col(position) >= F.col(start)).cast("int") for start in ("validation_start", "test_start"))
    return (validation + test).alias("segment")


def events_before(time: float) -> Column:
    """Where the time would stand among the sorted times. Spark compiles this, and would interpret a `filter`."""
    return (F.array_position(F.sort_array(F.array_append("times", F.lit(time))), F.lit(time)) - 1).cast("int")
