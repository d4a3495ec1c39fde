"""The `users` table: each user's number, profile, and history in item numbers."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recall_spark.reading.histories import bucket
from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.layout import USERS_SCHEMA
from recall_spark.tables.ragged import Ragged, to_lists
from recall_spark.tables.vocabulary import Vocabulary

STARTS = ("unseen_start", "validation_start", "test_start")


def join_earlier(histories: DataFrame, earlier: DataFrame | None) -> DataFrame:
    """Add each returning user's number and earlier items. Absent users stay, so that no number is reused."""
    if earlier is None:
        return histories.withColumns({"user": F.lit(None).cast("int"), "earlier": F.lit(None).cast("array<int>")})
    known = earlier.select("user_id", "user", F.col("items").alias("earlier"))
    return histories.drop("bucket").join(known, "user_id", "full").withColumn("bucket", bucket()).fillna(0, STARTS)


def count_by_bucket(histories: DataFrame) -> DataFrame:
    """New users, and users with a target in each segment."""
    validation, test, first = F.col("validation_start"), F.col("test_start"), F.lit(1)
    return histories.groupBy("bucket").agg(
        F.count_if(F.col("user").isNull()).alias("new"),
        F.count_if(validation > 1).alias("train"),
        F.count_if(test > F.greatest(validation, first)).alias("validation"),
        F.count_if(F.size("items") > F.greatest(test, first)).alias("test"),
    )


def measure_agreement(histories: DataFrame, earlier_items: DataFrame) -> DataFrame:
    """The share of returning users whose latest old event is also in their earlier history."""
    returning = histories.where((F.col("old_events") > 0) & (F.size("earlier") > 0))
    latest = returning.select("earlier", F.element_at("items", F.col("old_events")).alias("item_id"))
    agrees = F.coalesce(F.array_contains("earlier", F.col("item")), F.lit(False))
    return latest.join(earlier_items, "item_id", "left").agg(F.avg(agrees.cast("int")).alias("agreement"))


def encode_users(
    histories: DataFrame, profiles: DataFrame | None, space: FeatureSpace, items: Vocabulary, firsts: np.ndarray
) -> DataFrame:
    """Number new users from their bucket's first free number, in the order of their ids."""
    newcomers_first = Window.partitionBy("bucket").orderBy(F.col("user").asc_nulls_first(), "user_id")
    numbered = histories.select(
        "bucket",
        "user_id",
        "user",
        "items",
        "times",
        *STARTS,
        (F.row_number().over(newcomers_first) - 1).alias("place"),
    )
    if profiles is not None:
        numbered = numbered.join(profiles.select(F.col("id").alias("user_id"), "features"), "user_id", "left")
    shared = histories.sparkSession.sparkContext.broadcast((items, space))

    def encode(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        items, space = shared.value
        for batch in batches:
            fresh = firsts[batch["bucket"].to_numpy()] + batch["place"].to_numpy()
            lengths = batch["items"].value_lengths().fill_null(0).to_numpy()
            yield pa.record_batch(
                {
                    "user_id": batch["user_id"],
                    "user": batch["user"].fill_null(pa.array(fresh, pa.int32())),
                    "items": Ragged.from_lengths(items.encode(batch["items"].flatten()), lengths).to_arrow(),
                    "times": batch["times"],
                    "profile": to_lists(space.encode(batch["features"]) if space.fields else space.unknown(len(batch))),
                    **{name: batch[name] for name in STARTS},
                }
            )

    return numbered.mapInArrow(encode, USERS_SCHEMA)
