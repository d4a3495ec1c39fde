"""Every user's top K, computed on the executors."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import in_chunks
from recall_spark.tables.manifests import ModelCard

ROWS_AT_ONCE = 200_000


def recommend_to(users: DataFrame, model: UPath) -> DataFrame:
    card = ModelCard.read(model)
    k = card.recommend.k

    def recommend(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from recall_spark.retrieval.retriever import Retriever
        from recall_spark.retrieval.towers import Queries

        retriever = Retriever(model)
        for batch in in_chunks(batches, ROWS_AT_ONCE // k):
            rows, columns = retriever.rows(retriever.search(Queries.from_users(batch), k, "batch"))
            yield pa.record_batch({"user_id": batch["user_id"].take(rows), **columns})

    return users.mapInArrow(recommend, "user_id string, item_id string, score float, rank int").select(
        F.col("user_id").cast(card.user_id_type), F.col("item_id").cast(card.item_id_type), "score", "rank"
    )
