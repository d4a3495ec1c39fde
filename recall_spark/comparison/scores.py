"""Each user's scores under each model, so that models can be compared user by user."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from upath import UPath

from recall_spark.cluster.tasks import in_chunks, on_partitions
from recall_spark.tables.layout import COUNTS
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import PADDING

Scores = dict[str, np.ndarray]
"""One value a user for each metric, NaN where it does not apply; and under `items`, those recommended."""
HEAD_SHARE = 0.2
K = 100


def score_models(users: DataFrame, models: list[UPath]) -> list[Scores]:
    def score(batches: Iterator[pa.RecordBatch]) -> list[list[Scores]]:
        chunks = list(in_chunks(batches, 2_000))
        return [list(_score_model(model, chunks)) for model in models]

    partitions = on_partitions(users, score)
    by_model = ([chunk for partition in partitions for chunk in partition[number]] for number in range(len(models)))
    return [{name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]} for chunks in by_model]


def _score_model(model: UPath, chunks: list[pa.RecordBatch]) -> Iterator[Scores]:
    from recall_spark.retrieval.metrics import ranking_metrics
    from recall_spark.retrieval.retriever import Retriever
    from recall_spark.retrieval.towers import Queries

    retriever = Retriever(model)
    counts = retriever.catalogue.column(COUNTS["train"])
    is_head = counts > np.quantile(counts[counts > 0], 1 - HEAD_SHARE)

    def measure(items: np.ndarray, targets: Ragged, name: str) -> np.ndarray:
        values, has_target = np.full(len(targets), np.nan), targets.lengths > 0
        values[has_target] = ranking_metrics(items[has_target], targets[has_target], (10, K))[name]
        return values

    for users in chunks:
        everything = Queries.from_users(users)
        validation, test = (np.maximum(users[name].to_numpy(), 1) for name in ("validation_start", "test_start"))
        scores: Scores = {}
        for prefix, start, end in (("validation_", validation, test), ("", test, everything.histories.lengths)):
            queries, targets = everything.until(start), everything.histories.between(start, end)
            items = retriever.exact.search(retriever.user_vectors(queries), K, retriever.excluded(queries)).items
            scores |= {
                prefix + name: measure(items, targets, name) for name in ("hit_at_10", "hit_at_100", "ndcg_at_100")
            }
        for name, wanted in (("head", is_head), ("tail", ~is_head)):
            scores[f"{name}_hit_at_100"] = measure(items, targets.keeping(wanted[targets.values]), "hit_at_100")
        yield scores | {"items": np.unique(items[items != PADDING])}
