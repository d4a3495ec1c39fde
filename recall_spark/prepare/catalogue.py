"""The item table: numbers, features, click counts and the four distributions."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recall_spark.config.sources import Items
from recall_spark.errors import InputError
from recall_spark.prepare.features import ids_do_not_match
from recall_spark.reading.filters import describe_filters
from recall_spark.reading.inputs import Inputs
from recall_spark.sampling.distributions import DISTRIBUTIONS, probabilities
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.layout import COUNTS
from recall_spark.tables.ragged import to_lists
from recall_spark.tables.vocabulary import FIRST_ID, UNKNOWN, Vocabulary

log = logging.getLogger(__name__)


def build_catalogue(
    counts: list[pa.Table], listing: pa.Table | None, space: FeatureSpace, earlier: Catalogue | None, inputs: Inputs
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

    listed, was_listed, available = np.zeros((3, size), bool)
    codes, titles = space.unknown(size), np.full(size, None)
    if listing:
        rows = vocabulary.encode(listing["id"])
        listed[rows], titles[rows] = True, listing["title"].to_numpy()
        available[rows] = listing["available"].to_numpy()
        codes[rows] = space.encode(listing["features"].combine_chunks())
        if earlier:
            was_listed[: len(earlier)] = earlier.column("listed") | earlier.column("delisted")
    delisted = was_listed & ~listed
    clicked = columns[COUNTS["test"]] > 0
    if listing and not (clicked & listed).any():
        raise ids_do_not_match("items", counts[0]["item_id"][0].as_py(), listing["id"][0].as_py())
    # Without a click, only its features can give an item a vector.
    eligible = (clicked | (listed & bool(space.fields))) & ~delisted
    source = inputs.items.source if inputs.items else None
    if isinstance(source, Items) and (source.only_listed or source.filtered):
        eligible &= available
        if not eligible.any():
            raise InputError(f"no item is left to recommend by {describe_filters('items', source)}")
    eligible = _without(inputs.events.excluded, eligible, vocabulary)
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


def _without(excluded: Sequence[str], eligible: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    rows = vocabulary.encode(excluded)
    if (is_unknown := rows == UNKNOWN).any():
        example = excluded[int(is_unknown.argmax())]
        log.warning("%d of the %d excluded ids are no item's, such as %r", is_unknown.sum(), len(rows), example)
    remaining = eligible.copy()
    remaining[rows] = False
    if not remaining.any():
        raise InputError("no item is left to recommend by recommend.exclude and recommend.exclude_path")
    return remaining
