"""Scores the model on validation events between epochs. The ranks share the work."""

import numpy as np
from upath import UPath

from recall_spark.models.building import AnyTowers
from recall_spark.retrieval.exact import ExactSearch
from recall_spark.retrieval.metrics import ranking_metrics
from recall_spark.retrieval.towers import Queries, item_vectors, user_vectors
from recall_spark.tables.catalogue import read_folder
from recall_spark.training.ranks import Ranks

QUERIES = 8_000
REPORTED = ("hit_at_10", "hit_at_100", "ndcg_at_10", "ndcg_at_100")
DECIDING = "ndcg_at_100"


class Validator:
    def __init__(self, folder: UPath, eligible: np.ndarray, allow_repeats: bool, ranks: Ranks) -> None:
        users = read_folder(folder).sort_by("user")
        spans = users["validation_start"].to_numpy(), users["test_start"].to_numpy()
        queries, targets = Queries.from_users(users).next_events(
            *spans, most=min(50, QUERIES // max(len(users), 1)), allow_repeats=allow_repeats
        )
        mine = slice(ranks.rank, None, ranks.size)
        self._queries, self._targets, self._total = queries[mine], targets[mine], len(queries)
        self._eligible, self._allow_repeats, self._ranks = eligible, allow_repeats, ranks

    def score(self, model: AnyTowers) -> dict[str, float]:
        """Next-event metrics; none where there are no validation events."""
        if not self._total:
            return {}
        sums = [0.0] * len(REPORTED)
        if len(self._queries):
            search = ExactSearch(item_vectors(model.eval()), self._eligible)
            excluded = None if self._allow_repeats else self._queries.histories
            ranking = search.search(user_vectors(model, self._queries), 100, excluded)
            metrics = ranking_metrics(ranking.items, self._targets, (10, 100))
            sums = [metrics[name].sum() for name in REPORTED]
        return {name: total / self._total for name, total in zip(REPORTED, self._ranks.sum(*sums), strict=True)}
