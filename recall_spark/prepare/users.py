"""The `users` table: each user's number, profile, and history in item numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.packing import unpack_numbers, unpack_texts
from recall_spark.cluster.tasks import in_whole_groups, on_partitions
from recall_spark.prepare.split import Splitter
from recall_spark.reading.histories import bucket
from recall_spark.storage import remove
from recall_spark.tables.catalogue import write_table
from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.manifests import SEGMENTS
from recall_spark.tables.ragged import Membership, Ragged, to_lists
from recall_spark.tables.vocabulary import Vocabulary


def join_earlier(histories: DataFrame, earlier: DataFrame | None) -> DataFrame:
    """Add each returning user's number and earlier items. Absent users stay, so that no number is reused."""
    if earlier is None:
        return histories.withColumns({"user": F.lit(None).cast("int"), "earlier": F.lit(None).cast("array<int>")})
    known = earlier.select("user_id", "user", F.col("items").alias("earlier"))
    return histories.drop("bucket").join(known, "user_id", "full").withColumn("bucket", bucket())


def count_by_bucket(users: DataFrame, splitter: Splitter) -> DataFrame:
    """New users, and users with a target in each segment."""
    names = ("new", *SEGMENTS)

    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            times = unpack_numbers(batch["times"])
            bounds = np.stack([np.zeros(len(batch)), *splitter.starts(times, batch["bucket"]), times.lengths])
            flags = [batch["user"].is_null(), *(np.diff(bounds.clip(min=1), axis=0) > 0)]
            buckets, places = np.unique(batch["bucket"], return_inverse=True)
            sums = (np.bincount(places, flag).astype(np.int32) for flag in flags)
            yield pa.record_batch([buckets, *sums], ["bucket", *names])

    schema = ", ".join(f"{name} int" for name in ("bucket", *names))
    counts = users.select("bucket", "user", "times").mapInArrow(count, schema)
    return counts.groupBy("bucket").agg(*(F.sum(name).alias(name) for name in names))


@dataclass(frozen=True)
class UserWriter:
    """Writes straight from Arrow. A repeated task writes the same files again."""

    splitter: Splitter
    items: Vocabulary
    space: FeatureSpace
    firsts: np.ndarray
    """Each bucket's first free number."""
    folder: UPath

    def write(self, batches: Iterator[pa.RecordBatch]) -> tuple[int, int]:
        """How many users return, and how many of them have their latest old event in their earlier history too."""
        returning = agreeing = 0
        for users in in_whole_groups(batches, "bucket"):
            times = unpack_numbers(users["times"])
            items = Ragged(self.items.encode(unpack_texts(users["items"])), times.starts, times.ends)
            path = self.folder / "part-{:05}-{:05}.parquet".format(*users["bucket"].to_numpy()[[0, -1]])
            write_table(self._table(users, items, times), path, use_dictionary=False)

            earlier, old_events = Ragged.from_arrow(users["earlier"]), self.splitter.old_events(times)
            rows = np.flatnonzero((old_events > 0) & (earlier.lengths > 0))
            latest = items.values[items.starts[rows] + old_events[rows] - 1]
            returning, agreeing = returning + len(rows), agreeing + Membership(earlier).contains(rows, latest).sum()
        return returning, agreeing

    def _table(self, users: pa.RecordBatch, items: Ragged, times: Ragged) -> pa.Table:
        validation, test = self.splitter.starts(times, users["bucket"])
        profiles = self.space.encode(users["features"]) if self.space.fields else self.space.unknown(len(users))
        return pa.table(
            {
                "user_id": users["user_id"],
                "user": self._numbers(users),
                "items": items.to_arrow(),
                "times": times.to_arrow(),
                "profile": to_lists(profiles),
                "unseen_start": pa.array(self.splitter.unseen_start(times, test), pa.int32()),
                "validation_start": pa.array(validation, pa.int32()),
                "test_start": pa.array(test, pa.int32()),
            }
        )

    def _numbers(self, users: pa.RecordBatch) -> pa.Array:
        """New users count on from their bucket's first free number, in the order of their ids."""
        buckets = users["bucket"].to_numpy()
        places = np.arange(len(users)) - buckets.searchsorted(buckets)
        return users["user"].fill_null(pa.array(self.firsts[buckets] + places, pa.int32()))


def write_users(users: DataFrame, profiles: DataFrame | None, partitions: int, writer: UserWriter) -> float | None:
    """Returns the share of returning users who agree with their earlier history, if any return."""
    users = users.select("bucket", "user_id", "user", "earlier", "items", "times")
    if profiles is not None:
        users = users.join(profiles.select(F.col("id").alias("user_id"), "features"), "user_id", "left")
    newcomers_first = ("bucket", F.col("user").asc_nulls_first(), "user_id")
    ordered = users.repartition(partitions, "bucket").sortWithinPartitions(*newcomers_first)
    remove(writer.folder)
    shared = users.sparkSession.sparkContext.broadcast(writer)
    returning, agreeing = np.sum(on_partitions(ordered, lambda batches: shared.value.write(batches)), 0).tolist()
    return agreeing / returning if returning else None
