"""Builds and tunes a model's Annoy index, on an executor."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from upath import UPath

from recall_spark.cluster.tasks import on_partitions, sample_users
from recall_spark.config.settings import Settings

TUNING_USERS = 300


def write_indexes(users: DataFrame, count: int, settings: Settings, models: list[UPath]) -> None:
    """One task a model, each with the same sample of users."""
    index, seed = settings.index, settings.seed

    def build(batches: Iterator[pa.RecordBatch]) -> None:
        from recall_spark.retrieval.annoy_index import AnnoySearch
        from recall_spark.retrieval.retriever import Retriever
        from recall_spark.retrieval.towers import Queries

        sample = pa.Table.from_batches(list(batches)).sort_by("user")
        retriever = Retriever(models[sample["model"][0].as_py()])
        queries = Queries.from_users(sample)
        vectors, excluded = retriever.user_vectors(queries), retriever.excluded(queries)
        exact = retriever.exact.search(vectors, retriever.card.recommend.k, excluded)
        search = AnnoySearch.build(retriever.item_vectors, retriever.eligible, index.trees, seed)
        card = search.tune(vectors, excluded, exact, index)
        search.write(retriever.folder)
        card.write(retriever.folder)

    tasks = users.sparkSession.range(len(models), numPartitions=len(models)).toDF("model")
    on_partitions(tasks.crossJoin(sample_users(users, count, TUNING_USERS).hint("broadcast")), build)
