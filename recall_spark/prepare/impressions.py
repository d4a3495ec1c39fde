"""What users were shown, lined up with their clicks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recall_spark.tables.layout import EXPOSURES_SCHEMA, IMPRESSIONS
from recall_spark.tables.manifests import Cutoffs
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import Vocabulary


def count_impressions(shown: DataFrame, histories: DataFrame, cutoffs: Cutoffs | None) -> DataFrame:
    """How often each item was shown up to the end of each segment, to anybody."""
    time = F.col("time")
    if cutoffs:
        limits = [time < cutoff for cutoff in (cutoffs.validation, cutoffs.test)]
    else:
        last = {start: F.element_at("times", F.col(start)) for start in ("validation_start", "test_start")}
        shown = shown.join(
            histories.select("user_id", *(at.alias(name) for name, at in last.items())), "user_id", "left"
        )
        limits = [F.coalesce(time <= F.col(name), F.lit(True)) for name in last]
    rows = shown.select("*", F.inline(F.arrays_zip(F.col("items").alias("item_id"), F.col("times").alias("time"))))
    counts = zip(IMPRESSIONS.values(), [*limits, F.lit(True)], strict=True)
    return rows.groupBy("item_id").agg(*(F.count_if(limit).alias(name) for name, limit in counts))


def line_up(shown: DataFrame, histories: DataFrame, items: Vocabulary) -> DataFrame:
    shared = shown.sparkSession.sparkContext.broadcast(items)

    def encode(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            times = Ragged.from_arrow(batch["times"])
            columns = {
                "exposed": shared.value.encode(batch["items"].flatten()),
                "exposed_before": clicks_before(times, Ragged.from_arrow(batch["clicks"])),
            }
            lists = {name: Ragged(values, times.starts, times.ends).to_arrow() for name, values in columns.items()}
            yield pa.record_batch({"user_id": batch["user_id"], **lists})

    clicks = histories.select("user_id", F.col("times").alias("clicks"))
    return shown.select("user_id", "items", "times").join(clicks, "user_id").mapInArrow(encode, EXPOSURES_SCHEMA)


def clicks_before(shown: Ragged, clicks: Ragged) -> np.ndarray:
    """For each time in `shown`, how many of the same user's clicks were earlier."""
    (users, times), (clickers, click_times) = shown.flatten(), clicks.flatten()
    # NumPy orders complex numbers by their real parts, then by their imaginary ones.
    return (np.searchsorted(clickers + 1j * click_times, users + 1j * times) - clicks.starts[users]).astype(np.int32)
