"""From events to one ordered history a user."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from recall_spark.cluster.packing import pack_numbers, pack_texts, unpack_numbers, unpack_texts
from recall_spark.cluster.tasks import in_large_batches, in_whole_groups

BUCKETS = 4_096
ORDER = {"time": np.float64, "file": np.int64, "block": np.int64, "row": np.int64}
ORDER_TYPE = np.dtype(list(ORDER.items()))
PARCELS = pa.schema(
    {"bucket": pa.int32(), "users": pa.binary(), "items": pa.binary(), "order": pa.binary(), "rejected": pa.int64()}
)
HISTORIES = pa.schema(
    {
        "bucket": pa.int32(),
        "user_id": pa.string(),
        "items": pa.binary(),
        "times": pa.binary(),
        "events": pa.int32(),
        "first_time": pa.float64(),
        "last_time": pa.float64(),
        "rejected": pa.int64(),
    }
)


def group_histories(events: DataFrame, partitions: int) -> DataFrame:
    """One row a user, with packed `items` and `times` by time and then by place in the source.

    Rows with a problem are counted in `rejected`, in rows without a user. Events travel in parcels, one for each
    bucket of users, since Spark's shuffle and sort cost several times as much for a row as Arrow's do.
    """
    files = _hashed_paths(events)

    def send(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in in_large_batches(batches):
            if rejected := rows["time"].null_count:
                yield _only_rejected(rejected, PARCELS)
            if rejected < len(rows):
                yield _parcels(rows.filter(rows["time"].is_valid()) if rejected else rows, files)

    def receive(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for parcels in in_whole_groups(batches, "bucket"):
            if rejected := pc.sum(parcels["rejected"]).as_py():
                yield _only_rejected(rejected, HISTORIES)
            if parcels["users"].null_count < len(parcels):
                yield _histories(parcels)

    time = F.when(F.col("problem").isNull(), F.col("time")).alias("time")
    file = F.xxhash64("file").alias("file")
    narrow = events.select(bucket().alias("bucket"), "user_id", "item_id", time, file, "block", "row")
    parcels = narrow.mapInArrow(send, from_arrow_schema(PARCELS)).repartition(partitions, "bucket")
    return parcels.sortWithinPartitions("bucket").mapInArrow(receive, from_arrow_schema(HISTORIES))


def summarise(histories: DataFrame) -> DataFrame:
    return histories.agg(
        F.coalesce(F.sum("events"), F.lit(0)).alias("events"),
        F.count("user_id").alias("users"),
        F.min("first_time").alias("first_time"),
        F.max("last_time").alias("last_time"),
        # Decimals add up alike in any order.
        F.exp(F.avg(F.log("events").cast("decimal(10, 4)"))).alias("typical_history"),
        F.coalesce(F.sum("rejected"), F.lit(0)).alias("rejected"),
        digest(F.when(F.isnotnull("user_id"), F.xxhash64("user_id", "items", "times"))).alias("digest"),
    )


def bucket() -> Column:
    return F.pmod(F.xxhash64("user_id"), F.lit(BUCKETS)).cast("int")


def digest(row_hash: Column) -> Column:
    """A fingerprint of a set of rows, whatever their order."""
    return F.coalesce(F.sum(row_hash.cast("decimal(38, 0)")).cast("string"), F.lit(""))


def _hashed_paths(events: DataFrame) -> pa.Array:
    """In the order of the paths. A path on every row, or a join with them, would double the cost of the scan."""
    paths = sorted(events.inputFiles())
    if len(paths) < 2:
        return pa.array([], pa.int64())
    table = events.sparkSession.createDataFrame(pa.table({"file": paths}))
    return table.select(F.xxhash64("file")).toArrow()[0].combine_chunks()


def _parcels(events: pa.RecordBatch, files: pa.Array) -> pa.RecordBatch:
    places = pc.coalesce(pc.index_in(events["file"], files), events["file"])
    events = events.drop_columns("file").append_column("file", places).sort_by("bucket")
    buckets = pc.value_counts(events["bucket"])
    sizes = buckets.field("counts").to_numpy()
    order = np.rec.fromarrays([events[name].to_numpy() for name in ORDER], ORDER_TYPE)
    return pa.record_batch(
        {
            "bucket": buckets.field("values"),
            "users": pack_texts(events["user_id"], sizes),
            "items": pack_texts(events["item_id"], sizes),
            "order": pack_numbers(order, sizes),
            "rejected": np.zeros(len(sizes), np.int64),
        }
    )


def _histories(parcels: pa.RecordBatch) -> pa.RecordBatch:
    users, order = unpack_texts(parcels["users"]).dictionary_encode(), unpack_numbers(parcels["order"], ORDER_TYPE)
    keys = pa.record_batch({"user": users.indices, **{name: order.values[name] for name in ORDER}})
    ordered = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    lengths, times = np.bincount(users.indices.to_numpy()), order.values["time"][ordered]
    firsts = np.cumsum(lengths) - lengths
    return pa.record_batch(
        {
            "bucket": parcels["bucket"].to_numpy().repeat(order.lengths)[ordered[firsts]],
            "user_id": users.dictionary,
            "items": pack_texts(unpack_texts(parcels["items"]).take(ordered), lengths),
            "times": pack_numbers(times, lengths),
            "events": lengths.astype(np.int32),
            "first_time": times[firsts],
            "last_time": times[firsts + lengths - 1],
            "rejected": np.zeros(len(lengths), np.int64),
        }
    )


def _only_rejected(count: int, schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([{"bucket": 0, "rejected": count}], schema)
