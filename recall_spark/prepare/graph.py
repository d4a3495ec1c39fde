"""The graphs that some methods walk."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recall_spark.prepare.split import segment_number

NEIGHBOURS = 32
MAX_GRAPH_EVENTS = 50_000_000


def find_edges(users: DataFrame) -> DataFrame:
    """Each distinct user and item, with the number of the first segment that holds the pair."""
    events = users.select("user", "validation_start", "test_start", F.posexplode("items").alias("position", "item"))
    clicks = events.select("user", "item", segment_number("position"))
    return clicks.groupBy("user", "item").agg(F.min("segment").alias("segment"))


def find_neighbours(users: DataFrame) -> DataFrame:
    """For each item, those most often clicked just before or after it in the training events."""
    items = F.slice("items", 1, F.col("validation_start"))
    steps = users.select(F.inline(F.arrays_zip(items.alias("one"), F.slice(items, 2, F.size(items)).alias("other"))))
    both_ways = F.inline(
        F.array(
            *(
                F.struct(F.col(a).alias("item"), F.col(b).alias("neighbour"))
                for a, b in (("one", "other"), ("other", "one"))
            )
        )
    )
    counted = steps.where(F.col("one") != F.col("other")).select(both_ways).groupBy("item", "neighbour").count()
    rank = F.row_number().over(Window.partitionBy("item").orderBy(F.desc("count"), "neighbour"))
    closest = counted.withColumn("rank", rank).where(F.col("rank") <= NEIGHBOURS)
    return closest.groupBy("item").agg(F.sort_array(F.collect_list("neighbour")).alias("neighbours"))
