"""A generated shop's click log of any size, made on Spark."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recall_spark.datasets.generated import Shop

USERS_PER_PART = 50_000


def generate_clicks(spark: SparkSession, shop: Shop) -> DataFrame:
    def generate(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for first in (first for batch in batches for first in batch["id"].to_pylist()):
            yield from shop.clicks(first, min(USERS_PER_PART, shop.users - first)).to_batches()

    parts = len(range(0, shop.users, USERS_PER_PART))
    firsts = spark.range(0, shop.users, USERS_PER_PART, numPartitions=parts)
    return firsts.mapInArrow(generate, "user_id bigint, item_id bigint, timestamp bigint")
