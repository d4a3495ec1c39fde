"""Reading and writing tables through Spark, and running Python on their partitions."""

import math
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.errors import RecallError
from recall_spark.storage import is_local
from recall_spark.tables.layout import USERS_SCHEMA, DatasetFolder

Result = TypeVar("Result")
EVENTS_PER_PARTITION = 2_000_000
LARGE_BATCH_BYTES = 32 << 20


def spark_uri(path: UPath) -> str:
    """Spark takes a path without a scheme to be on the cluster's default file system."""
    return f"file://{path.path}" if is_local(path) else str(path)


def literal_uri(path: UPath) -> str:
    """For Spark's readers, which take every path to be a glob."""
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", spark_uri(path))


def read_parquet(spark: SparkSession, folder: UPath, schema: str) -> DataFrame:
    # Given the schema, Spark runs no job to infer it.
    return spark.read.schema(schema).parquet(literal_uri(folder))


def read_users(spark: SparkSession, folder: DatasetFolder) -> DataFrame:
    return read_parquet(spark, folder.users, USERS_SCHEMA)


def sample_users(users: DataFrame, count: int, wanted: int) -> DataFrame:
    """About `wanted` of `count` users, and the same ones under any partitioning."""
    if count <= wanted:
        return users
    return users.where(F.pmod(F.xxhash64(F.lit("sample"), "user_id"), F.lit(count)) < wanted)


def write_parquet(frame: DataFrame, folder: UPath) -> None:
    # On lists of item numbers and times, dictionaries cost more time than they save space.
    frame.write.mode("overwrite").option("parquet.enable.dictionary", False).parquet(spark_uri(folder))


def partitions_for(spark: SparkSession, events: float) -> int:
    """Whole waves of tasks, each small enough to fit in memory."""
    slots = spark.sparkContext.defaultParallelism
    return slots * max(1, math.ceil(events / EVENTS_PER_PARTITION / slots))


def on_partitions(frame: DataFrame, work: Callable[[Iterator[pa.RecordBatch]], Result]) -> list[Result]:
    """Run `work` on each partition's rows and bring its small result, or its RecallError, to the driver."""

    def pickled(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        outcome: Any
        try:
            outcome = work(batches)
        except RecallError as error:
            outcome = error
        for _ in batches:  # Spark discards a Python worker that leaves input unread.
            pass
        yield pa.record_batch({"outcome": [pickle.dumps(outcome)]})

    outcomes = [pickle.loads(row.outcome) for row in frame.mapInArrow(pickled, "outcome binary").collect()]
    for outcome in outcomes:
        if isinstance(outcome, RecallError):
            raise outcome
    return outcomes


def in_chunks(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for start in range(0, len(batch), rows):
            yield batch.slice(start, rows)


def in_large_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) >= LARGE_BATCH_BYTES:
            yield pa.concat_batches(held)
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def in_whole_groups(
    batches: Iterator[pa.RecordBatch], key: str, size: int = LARGE_BATCH_BYTES
) -> Iterator[pa.RecordBatch]:
    """Batches that are sorted by a key, joined up to about so many bytes, and never cut within a key."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        keys = batch[key].to_numpy()
        is_full = sum(each.nbytes for each in held) >= size
        if is_full and keys[-1] != (last := held[-1][key][-1].as_py()):
            cut = keys.searchsorted(last, side="right")
            yield pa.concat_batches([*held, batch[:cut]])
            held, batch = [], batch[cut:]
        held.append(batch)
    if held:
        yield pa.concat_batches(held)
