"""How often each item stands in the histories."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recall_spark.cluster.packing import unpack_numbers, unpack_texts
from recall_spark.cluster.tasks import in_large_batches
from recall_spark.prepare.split import Splitter
from recall_spark.tables.layout import COUNTS
from recall_spark.tables.manifests import Segment
from recall_spark.tables.ragged import Ragged

Starts = Callable[[pa.RecordBatch, Ragged], Sequence[np.ndarray]]
"""Where users' validation and test segments start, given their rows and their times."""


def count_clicks(histories: DataFrame, splitter: Splitter) -> DataFrame:
    rows = histories.select("bucket", "items", "times")
    return count_items(rows, lambda users, times: splitter.starts(times, users["bucket"]), COUNTS)


def count_items(histories: DataFrame, starts: Starts, columns: dict[Segment, str]) -> DataFrame:
    """Each item's count up to the end of each segment."""
    names = list(columns.values())

    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for users in in_large_batches(batches):
            times, ids = unpack_numbers(users["times"]), unpack_texts(users["items"]).dictionary_encode()
            items = Ragged(ids.indices.to_numpy(), times.starts, times.ends)
            total = np.bincount(items.values, minlength=len(ids.dictionary))
            later = (items.between(start, items.lengths).flatten()[1] for start in starts(users, times))
            counts = [*(total - np.bincount(each, minlength=len(total)) for each in later), total]
            yield pa.record_batch([ids.dictionary, *counts], ["item_id", *names])

    counts = histories.mapInArrow(count, ", ".join(["item_id string", *(f"{name} bigint" for name in names)]))
    return counts.groupBy("item_id").agg(*(F.sum(name).alias(name) for name in names))
