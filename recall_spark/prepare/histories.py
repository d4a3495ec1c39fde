"""From events to one ordered history a user."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

BUCKETS = 4_096


def group_histories(events: DataFrame, partitions: int) -> DataFrame:
    """One row a user, with `items` and `times` by time and then by place in the source."""
    is_accepted = F.col("problem").isNull()
    event = F.when(is_accepted, F.struct("time", "file", "block", "row", "item_id"))
    return (
        events.select(bucket().alias("bucket"), "user_id", event.alias("event"))
        .repartition(partitions, "bucket")
        .groupBy("bucket", "user_id")
        .agg(F.sort_array(F.collect_list("event")).alias("events"), F.count("*").alias("rows"))
        .select(
            "bucket",
            "user_id",
            F.col("events.item_id").alias("items"),
            F.col("events.time").alias("times"),
            (F.col("rows") - F.size("events")).alias("rejected"),
        )
    )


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
