"""What users were shown, lined up with their clicks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recall_spark.cluster.packing import unpack_numbers, unpack_texts
from recall_spark.prepare.counts import count_items
from recall_spark.prepare.split import Splitter, events_before
from recall_spark.tables.layout import EXPOSURES_SCHEMA, IMPRESSIONS
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import Vocabulary


def count_impressions(shown: DataFrame, histories: DataFrame, splitter: Splitter) -> DataFrame:
    """How often each item was shown up to the end of each segment, to anybody."""

    def starts(users: pa.RecordBatch, times: Ragged) -> list[np.ndarray]:
        if splitter.cutoffs:
            return [events_before(times, limit) for limit in (splitter.cutoffs.validation, splitter.cutoffs.test)]
        clicks = unpack_numbers(users["clicks"])
        # A segment ends with the user's last click in it, and never for a user without clicks.
        click_times = np.append(np.nextafter(clicks.values, np.inf), np.inf)
        lasts = (np.where(end, clicks.starts + end - 1, -1) for end in splitter.starts(clicks, users["bucket"]))
        return [events_before(times, click_times[last]) for last in lasts]

    shown = shown.select("bucket", "user_id", "items", "times")
    shown = shown if splitter.cutoffs else shown.join(_clicks(histories), "user_id", "left")
    return count_items(shown, starts, IMPRESSIONS)


def line_up(shown: DataFrame, histories: DataFrame, items: Vocabulary) -> DataFrame:
    shared = shown.sparkSession.sparkContext.broadcast(items)

    def encode(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            times = unpack_numbers(batch["times"])
            columns = {
                "exposed": shared.value.encode(unpack_texts(batch["items"])),
                "exposed_before": clicks_before(times, unpack_numbers(batch["clicks"])),
            }
            lists = {name: Ragged(values, times.starts, times.ends).to_arrow() for name, values in columns.items()}
            yield pa.record_batch({"user_id": batch["user_id"], **lists})

    shown = shown.select("user_id", "items", "times")
    return shown.join(_clicks(histories), "user_id").mapInArrow(encode, EXPOSURES_SCHEMA)


def clicks_before(shown: Ragged, clicks: Ragged) -> np.ndarray:
    """For each time in `shown`, how many of the same user's clicks were earlier."""
    (users, times), (clickers, click_times) = shown.flatten(), clicks.flatten()
    # NumPy orders complex numbers by their real parts, then by their imaginary ones.
    return (np.searchsorted(clickers + 1j * click_times, users + 1j * times) - clicks.starts[users]).astype(np.int32)


def _clicks(histories: DataFrame) -> DataFrame:
    return histories.select("user_id", F.col("times").alias("clicks"))
