"""From events to one ordered history a user."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recall_spark.cluster.tasks import in_whole_groups

BUCKETS = 4_096
EVENTS_AT_ONCE = 100_000
SCHEMA = "bucket int, user_id string, items array<string>, times array<double>, rejected bigint"


def group_histories(events: DataFrame, partitions: int) -> DataFrame:
    """One row a user, with `items` and `times` by time and then by place in the source.

    Rows with a problem are counted in `rejected`, in rows without items. Spark brings each bucket of users together,
    and NumPy orders them, several times faster than `collect_list` and `sort_array` do.
    """

    def group(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in in_whole_groups(batches, "bucket", EVENTS_AT_ONCE):
            yield from _histories(rows)

    time = F.when(F.col("problem").isNull(), F.col("time")).alias("time")
    narrow = _number_files(events).select(bucket().alias("bucket"), "user_id", "item_id", time, "file", "block", "row")
    return narrow.repartition(partitions, "bucket").sortWithinPartitions("bucket").mapInArrow(group, SCHEMA)


def summarise(histories: DataFrame) -> DataFrame:
    length = F.size("items")
    return histories.agg(
        F.coalesce(F.sum(length), F.lit(0)).alias("events"),
        F.count_if(length > 0).alias("users"),
        F.min(F.try_element_at("times", F.lit(1))).alias("first_time"),
        F.max(F.try_element_at("times", F.lit(-1))).alias("last_time"),
        # Decimals add up alike in any order.
        F.exp(F.avg(F.log(length).cast("decimal(10, 4)"))).alias("typical_history"),
        F.coalesce(F.sum("rejected"), F.lit(0)).alias("rejected"),
        digest(F.when(length > 0, F.xxhash64("user_id", "items", "times"))).alias("digest"),
    )


def bucket() -> Column:
    return F.pmod(F.xxhash64("user_id"), F.lit(BUCKETS)).cast("int")


def digest(row_hash: Column) -> Column:
    """A fingerprint of a set of rows, whatever their order."""
    return F.coalesce(F.sum(row_hash.cast("decimal(38, 0)")).cast("string"), F.lit(""))


def _number_files(events: DataFrame) -> DataFrame:
    """A path on every row would be most of the shuffle. Its place among the paths orders the rows alike."""
    paths = sorted(events.inputFiles())
    if len(paths) < 2:
        return events.withColumn("file", F.xxhash64("file"))
    places = events.sparkSession.createDataFrame(pa.table({"file": paths, "place": np.arange(len(paths))}))
    return events.join(F.broadcast(places), "file", "left").withColumn("file", F.coalesce("place", F.xxhash64("file")))


def _histories(rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if rejected := rows["time"].null_count:
        nothing = {"items": pa.array([[]], pa.list_(pa.string())), "times": pa.array([[]], pa.list_(pa.float64()))}
        nobody = {"bucket": rows["bucket"][:1], "user_id": pa.nulls(1, pa.string())}
        yield pa.record_batch({**nobody, **nothing, "rejected": [rejected]})
        rows = rows.filter(rows["time"].is_valid())
    users = rows["user_id"].dictionary_encode()
    keys = ["user", "time", "file", "block", "row"]
    order = pc.sort_indices(rows.append_column("user", users.indices), [(key, "ascending") for key in keys])
    offsets = np.append(0, np.bincount(users.indices.to_numpy()).cumsum()).astype(np.int32)
    yield pa.record_batch(
        {
            "bucket": rows["bucket"].take(order.take(offsets[:-1])),
            "user_id": users.dictionary,
            "items": pa.ListArray.from_arrays(offsets, rows["item_id"].take(order)),
            "times": pa.ListArray.from_arrays(offsets, rows["time"].take(order)),
            "rejected": np.zeros(len(users.dictionary), np.int64),
        }
    )
