"""Where each history's validation and test events start."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recall_spark.cluster.packing import unpack_numbers
from recall_spark.config.settings import Split
from recall_spark.sampling.draws import mix, unit_interval
from recall_spark.tables.manifests import Cutoffs, Rival
from recall_spark.tables.ragged import Ragged, enumerate_counts

SAMPLED_TIMES = 200_000
# With fewer, halving might leave no test event.
FEWEST_TO_HALVE = 20


@dataclass(frozen=True)
class Splitter:
    """Splits by time, or without cutoffs by leaving the last events out."""

    cutoffs: Cutoffs | None
    rival: Rival | None = None
    champions_last_time: float = -math.inf

    def starts(self, times: Ragged, buckets: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each user's first validation event and first test event."""
        if self.cutoffs is None:
            first = np.minimum(times.lengths, 1)
            return np.maximum(times.lengths - 2, first), np.maximum(times.lengths - 1, first)
        validation = events_before(times, self.cutoffs.validation)
        if self.cutoffs.halved:
            return validation, (validation + times.lengths + buckets.to_numpy() % 2) // 2
        return validation, events_before(times, self.cutoffs.test)

    def old_events(self, times: Ragged) -> np.ndarray:
        return events_before(times, math.nextafter(self.champions_last_time, math.inf))

    def unseen_start(self, times: Ragged, test_start: np.ndarray) -> np.ndarray:
        """The position of each user's first event that the rival has not met."""
        return {"model": self.old_events(times), "measured": test_start, None: times.lengths}[self.rival]


def sample_times(histories: DataFrame, events: int) -> DataFrame:
    """The times of a sample of the targets, which no partitioning changes."""

    def sample(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            times = unpack_numbers(batch["times"])
            users, positions = enumerate_counts(times.lengths)
            chances = unit_interval(mix(batch["key"].to_numpy()[users], positions))
            yield pa.record_batch({"time": times.values[(positions > 0) & (chances < SAMPLED_TIMES / events)]})

    return histories.select(F.xxhash64("user_id").alias("key"), "times").mapInArrow(sample, "time double")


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


def segment_number(position: str) -> Column:
    """Which of SEGMENTS the event at a position of a user's history is in."""
    validation, test = ((F.col(position) >= F.col(start)).cast("int") for start in ("validation_start", "test_start"))
    return (validation + test).alias("segment")


def events_before(times: Ragged, limit: float | np.ndarray) -> np.ndarray:
    """How many of each user's times are below a common limit, or below their own."""
    return times.keeping(times.values < np.broadcast_to(limit, len(times)).repeat(times.lengths)).lengths
