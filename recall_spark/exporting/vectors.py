"""User and item vectors as Parquet, in the user's own ids."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from recall_spark.retrieval.recommender import ID_TYPES
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import ITEMS_AT_ONCE, Queries
from recall_spark.tables.ragged import to_lists
from recall_spark.tables.streaming import stream_users
from recall_spark.tables.vocabulary import FIRST_ID


def item_batches(retriever: Retriever) -> Iterator[pa.Table]:
    """Every item, since a history may hold one that is no longer eligible."""
    table = retriever.catalogue.table.select(["item_id", "item", "title", "eligible"])
    table = table.set_column(0, "item_id", table["item_id"].cast(ID_TYPES[retriever.card.item_id_type]))
    for start in range(0, len(table), ITEMS_AT_ONCE):
        vectors = retriever.item_vectors[FIRST_ID + start :][:ITEMS_AT_ONCE]
        yield table.slice(start, ITEMS_AT_ONCE).append_column("vector", to_lists(vectors))


def user_batches(retriever: Retriever, users: UPath) -> Iterator[pa.Table]:
    """The users in the input, with a row for each interest where the model has several."""
    for batch in present_users(users):
        vectors = retriever.user_vectors(Queries.from_users(batch))
        rows, interests = np.indices(vectors.shape[:2] if vectors.ndim == 3 else (len(vectors), 1), np.int32)
        owners = batch.select(["user_id", "user", "profile"]).take(rows.ravel())
        yield pa.table(
            {
                "user_id": owners["user_id"].cast(ID_TYPES[retriever.card.user_id_type]),
                **({"interest": interests.ravel()} if vectors.ndim == 3 else {}),
                "user": owners["user"],
                "profile": owners["profile"],
                "vector": to_lists(vectors.reshape(-1, vectors.shape[-1])),
            }
        )


def present_users(users: UPath) -> Iterator[pa.RecordBatch]:
    batches = (batch.filter(pc.greater(batch["items"].value_lengths(), 0)) for batch in stream_users(users))
    return filter(len, batches)
