"""The item table: numbers, features, click counts and the four distributions."""

import logging

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recall_spark.prepare.features import ids_do_not_match
from recall_spark.sampling.distributions import DISTRIBUTIONS, probabilities
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.layout import COUNTS
from recall_spark.tables.ragged import to_lists
from recall_spark.tables.vocabulary import FIRST_ID, Vocabulary

log = logging.getLogger(__name__)


def count_items(histories: DataFrame) -> DataFrame:
    events = histories.select("validation_start", "test_start", F.posexplode("items").alias("position", "item_id"))
    return events.groupBy("item_id").agg(
        F.count_if(F.col("position") < F.col("validation_start")).alias(COUNTS["train"]),
        F.count_if(F.col("position") < F.col("test_start")).alias(COUNTS["validation"]),
        F.count("*").alias(COUNTS["test"]),
    )


def build_catalogue(
    counts: list[pa.Table], listing: pa.Table | None, space: FeatureSpace, earlier: Catalogue | None, only_listed: bool
) -> Catalogue:
    """Extend the earlier items with those that were counted or that the item table lists."""
    offered = [*(table["item_id"] for table in counts), *([listing["id"]] if listing else [])]
    vocabulary = (earlier.vocabulary if earlier else Vocabulary()).extended(
        pa.concat_arrays([ids.combine_chunks() for ids in offered])
    )
    size, columns = len(vocabulary), {}
    for counted in counts:
        for name in counted.column_names[1:]:
            columns[name] = np.zeros(size, np.int64)
            columns[name][vocabulary.encode(counted["item_id"])] = counted[name].to_numpy()

    listed, was_listed, codes, titles = (
        np.zeros(size, bool),
        np.zeros(size, bool),
        space.unknown(size),
        np.full(size, None),
    )
    if listing:
        rows = vocabulary.encode(listing["id"])
        listed[rows], titles[rows] = True, listing["title"].to_numpy()
        codes[rows] = space.encode(listing["features"].combine_chunks())
        if earlier:
            was_listed[: len(earlier)] = earlier.column("listed") | earlier.column("delisted")
    delisted = was_listed & ~listed
    # Nothing has trained the vector of an item without a click.
    clicked = columns[COUNTS["test"]] > 0
    if listing and not (clicked & listed).any():
        raise ids_do_not_match("items", counts[0]["item_id"][0].as_py(), listing["id"][0].as_py())
    eligible = clicked & (listed if only_listed else ~delisted)
    if listing and (unlisted := (eligible & ~listed).sum()):
        log.info(
            "prepare: %d clicked items are not in the item table; items.only_listed would leave them out", unlisted
        )
    clicks = columns[COUNTS["train"]]
    columns |= {name: probabilities(name, clicks, listed) for name in DISTRIBUTIONS}
    columns |= {"listed": listed, "delisted": delisted, "eligible": eligible}
    table = {
        "item": np.arange(FIRST_ID, size, dtype=np.int32),
        "item_id": vocabulary.ids,
        "title": pa.array(titles[FIRST_ID:], pa.string()),
        **{name: column[FIRST_ID:] for name, column in columns.items()},
        "features": to_lists(codes[FIRST_ID:]),
    }
    return Catalogue(pa.table(table))
