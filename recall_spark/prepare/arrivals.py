"""The item-to-users table for cold starts: some items' first clicks, each with the history that led to it."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import read_users, write_parquet
from recall_spark.config.loading import fingerprint
from recall_spark.config.settings import Settings
from recall_spark.prepare.split import segment_number
from recall_spark.sampling.draws import mix
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import COUNTS, DatasetFolder

REPLAYED_ITEMS = 1_500
NEWEST_COLD_ITEMS = 20_000


def ensure_arrivals(spark: SparkSession, recipe: Settings, data: DatasetFolder) -> UPath | None:
    """The table of the items with few events, and of established ones to replay as new."""
    settings, history = recipe.cold_start, recipe.model.history
    if not settings.enabled or recipe.model.encoder == "lightgcn":
        return None
    assert history
    folder = data.arrivals(fingerprint(recipe.seed, settings, history))
    if not (folder / "_SUCCESS").exists():
        counts = Catalogue.read(data.root).column(COUNTS["train"])
        established = np.flatnonzero(counts >= 2 * settings.events)
        replayed = established[np.argsort(mix(established, recipe.seed))[:REPLAYED_ITEMS]]
        items = np.append(replayed, np.flatnonzero(counts < settings.events))
        write_parquet(find_arrivals(read_users(spark, data), items, replayed, settings.phases, history), folder)
    return folder


def find_arrivals(
    users: DataFrame, items: np.ndarray, replayed: np.ndarray, phases: list[int], history: int
) -> DataFrame:
    """A click is in phase p if the item had fewer than `phases[p]` clicks before it, and in no earlier phase.

    Only replayed items have the last phase, which holds the clicks that their warmed embeddings must predict.
    """
    wanted = users.sparkSession.createDataFrame(pa.table({"item": items, "replayed": np.isin(items, replayed)}))
    events = users.select("user", "validation_start", "test_start", "times", F.posexplode("items").alias("at", "item"))
    clicks = events.select("user", "at", "item", segment_number("at"), F.get("times", "at").alias("time"))
    # A user's first click comes from nowhere, so it says nothing about the item.
    clicks = clicks.where("at > 0").join(F.broadcast(wanted), "item")
    number = F.row_number().over(Window.partitionBy("item").orderBy("segment", "time", "user", "at"))
    # With a constant bound, Spark drops most of a popular item's clicks before the shuffle.
    first = clicks.withColumn("number", number).where(F.col("number") <= phases[-1])
    phase = sum(((F.col("number") > bound).cast("int") for bound in phases[:-1]), F.lit(0))
    by_item = (
        first.where(F.col("replayed") | (F.col("number") <= phases[-2]))
        .groupBy("item", "replayed")
        .agg(
            F.min_by("time", "number").alias("first_time"),
            F.min("segment").alias("first_segment"),
            F.collect_list(F.struct("user", "at", "segment", phase.alias("phase"))).alias("clicks"),
        )
    )
    # Items that arrive in a later segment take no place from earlier ones.
    age = F.row_number().over(Window.partitionBy("replayed", "first_segment").orderBy(F.desc("first_time"), "item"))
    newest = by_item.withColumn("age", age).where(F.col("age") <= NEWEST_COLD_ITEMS)
    chosen = newest.select("item", "replayed", "first_time", F.inline("clicks"))
    start = F.greatest(F.col("at") - history, F.lit(0))
    return users.join(F.broadcast(chosen), "user").select(
        *(name for name in chosen.columns if name != "at"),
        "profile",
        F.slice("items", start + 1, F.col("at") - start).alias("items"),
    )
